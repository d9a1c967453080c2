"""The tenants' CSV, as spreadsheets and databases write it."""

import pytest

from tenantkit import Tenant, UsageError
from tenantkit.config.policy_file import read_policy

POLICY = 'tenant = ["namespace"]\ntenants-csv = "t.csv"\n[regions]\neu = ["a"]\nus = ["b"]\n'


@pytest.fixture
def read(tmp_path):
    def read(text, more=""):
        (tmp_path / "t.csv").write_bytes(text.encode())
        (tmp_path / "p.toml").write_text(POLICY + more)
        return read_policy(tmp_path / "p.toml").tenants

    return read


@pytest.mark.parametrize(
    "text",
    [
        'name,region,ids\n"Acme, Inc",eu,1 2\nglobex,us,\n',
        "name;region;ids\r\nAcme, Inc;eu;1 2\r\nglobex;us;\r\n",
        "name\tregion\tids\nAcme, Inc\teu\t1 2\nglobex\tus\t\n",
        "name;region;ids;\nAcme, Inc;eu;1 2;\nglobex;us;\n",
        'name, region, ids\n"Acme, Inc", "eu", "1 2",\nglobex, us,,\n',
        "id;Name;note, long;note, long;Region;ids\n7;Acme, Inc;a,b;;eu;1 2\n8;globex;;;us;\n",
        ',name,notes,region,ids\n0,"Acme, Inc","a;b\nc",eu,1 2\n1,globex,,us,\n',
        "sep=;\nOur tenants;;\n\nname;region;ids\nAcme, Inc;eu;1 2\n;;\nglobex;us;\n",
    ],
)
def test_each_form_gives_the_same_tenants(read, text):
    assert read(text) == (
        Tenant("Acme, Inc", region="eu", ids=("1", "2")),
        Tenant("globex", region="us"),
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("name,regoin\nacme,eu", "'regoin': call it region"),
        ("name,location\nacme,eu", "no column region: rename the one of location"),
        ("name,region,region\nacme,eu,us", "region twice"),
        ("name;region\nacme;eu\nglobex,us", "line 3 needs 2 cells.*the header's separator"),
        ("region,name,\neu,Acme, Inc", "line 2 needs 2 cells.*quote"),
        ("name\nacme;eu", "line 2 has the name 'acme;eu'"),
        ('name,region,note\nacme,eu,"a\nb"\n,us,', "line 4 has no name"),
        ('name,region\nacme,eu\n"globex,us\ninitech,us', "line 3 is not CSV.*quotes"),
        ("name;region;ids\nacme;eu;1,2", "line 2 has the id '1,2'.*spaces between"),
        ("name,region,ids\nacme,eu,1.2E+15", "line 2 has the id '1.2E"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_fix(read, text, said):
    with pytest.raises(UsageError, match=said):
        read(text)


def test_a_tenants_table_adds_to_its_row(read):
    tenants = read("name,region\nacme,eu", "[tenants.acme]\nids = [7]")
    assert tenants == (Tenant("acme", region="eu", ids=(7,)),)
