"""Objects, as boto3 sends them to a real S3 server, and as plain requests."""

import io

import pytest
import requests

from tenantkit import Harness, Settings
from tenantkit.runtime.controls.stores import take_inventory
from tests.observers.sender import Sender, found, run


async def held_after(send, then=lambda: None):
    async with Harness(Sender(send), settings=Settings(show_values=True)) as kit:
        await (await kit.start("north")).result()
        then()
        await take_inventory(kit)
    [held] = [one for one in kit.trace.inventories if one.store.startswith("http:")]
    return kit.trace, held


async def test_what_a_bucket_is_taken_to_hold_is_what_it_holds(s3):
    at = {"Bucket": "held"}
    s3.create_bucket(**at)

    def send(order):
        note = order["note"].encode()
        for key in ("a b+é", "deleted", "batch/1", "batch/2", "by the test"):
            s3.put_object(**at, Key=key, Body=note)
        s3.upload_fileobj(io.BytesIO(note), "held", "uploaded")
        s3.copy_object(**at, Key="copied", CopySource={**at, "Key": "a b+é"})
        s3.put_object_tagging(**at, Key="copied", Tagging={"TagSet": []})
        s3.delete_object_tagging(**at, Key="copied")
        signed = s3.generate_presigned_url("put_object", {**at, "Key": "presigned"})
        requests.put(signed, note).raise_for_status()
        for key in ("parts", "aborted"):
            upload = {**at, "Key": key}
            upload["UploadId"] = s3.create_multipart_upload(**upload)["UploadId"]
            tag = s3.upload_part(**upload, PartNumber=1, Body=note)["ETag"]
            if key == "aborted":
                s3.abort_multipart_upload(**upload)
            else:
                parts = {"Parts": [{"PartNumber": 1, "ETag": tag}]}
                s3.complete_multipart_upload(**upload, MultipartUpload=parts)
        s3.delete_object(**at, Key="deleted")
        s3.delete_objects(**at, Delete={"Objects": [{"Key": "batch/1"}, {"Key": "batch/2"}]})
        with pytest.raises(s3.exceptions.NoSuchBucket):
            s3.put_object(Bucket="none", Key="refused", Body=note)

    trace, held = await held_after(send, lambda: s3.delete_object(**at, Key="by the test"))

    real = {one["Key"] for one in s3.list_objects_v2(**at)["Contents"]}
    assert {i.label: i.owner for i in held.items} == {f"held/{key}": "north" for key in real}
    deleted = [(i.name, i.owner) for call in trace.outside_calls for i in call.deleted]
    assert deleted == [(key, "north") for key in ("deleted", "batch/1", "batch/2")]


async def test_what_is_fetched_listed_or_copied_is_read(s3):
    at = {"Bucket": "read"}
    s3.create_bucket(**at)
    s3.put_object(**at, Key="south/1", Body=b"no canary")

    def send(order):
        s3.get_object(**at, Key="south/1")["Body"].read()
        s3.download_fileobj("read", "south/1", io.BytesIO())
        s3.list_objects_v2(**at)
        s3.copy_object(**at, Key="north/1", CopySource="read/south/1")

    calls = (await run(Sender(send), tenants=["north"])).trace.outside_calls

    read = [(call.operation, item.owner) for call in calls for item in call.read]
    assert read == [*[("GET", "south")] * 3, ("PUT", "south")]


async def test_a_bucket_that_deletes_by_itself_is_a_gap(s3):
    def send(order):
        s3.create_bucket(Bucket="expiring")
        rule = {"Status": "Enabled", "Filter": {"Prefix": ""}, "Expiration": {"Days": 1}}
        rules = {"LifecycleConfiguration": {"Rules": [rule]}}
        s3.put_bucket_lifecycle_configuration(Bucket="expiring", **rules)
        s3.put_object(Bucket="expiring", Key="a", Body=order["note"])

    _, held = await held_after(send)

    assert (held.items, "lifecycle" in held.unread_because) == ((), True)


@pytest.mark.parametrize(
    ("method", "path", "left", "is_gap"),
    [("DELETE", "north", 1, False), ("POST", "chat", 2, False), ("POST", "purge", 0, True)],
)
async def test_what_any_server_was_put(method, path, left, is_gap, eu):
    def send(order):
        for folder in ("north", "northern"):
            requests.put(f"{eu.url}/{folder}/1", order["note"])

    _, held = await held_after(send, lambda: requests.request(method, f"{eu.url}/{path}"))

    assert (len(held.items), bool(held.unread_because)) == (left, is_gap)


async def test_one_url_is_another_object_for_each_caller(eu):
    def send(order):
        org, note = order["org"], order["note"]
        requests.put(f"{eu.url}/a", note, headers={"Authorization": f"Bearer {org[::-1]}"})
        requests.put(f"{eu.url}/b", note, headers={"X-Org": org})
        requests.put(f"{eu.url}/c", note, params={"org": org})

    assert found((await run(Sender(send), "isolation")).verdicts) == set()
