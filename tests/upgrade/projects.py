"""Small repositories whose tests run no workflow, and so are quick."""

import sys

from tenantkit.upgrade.revisions import Checkout
from tests.upgrade.repository import Repository

PYTEST = (sys.executable, "-m", "pytest")
PLUGIN = "session"
"""One that is loaded anyway."""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def committed(folder, files):
    repository = Repository(folder)
    write(repository.root, files)
    repository.commit()
    return repository


def revisions(scratch, *arguments, command=PYTEST):
    """The tests of HEAD and of the working tree, in the current folder's repository."""
    scratch.mkdir()
    checkout = Checkout.here()
    old = checkout.copy_commit(checkout.commit("HEAD"), scratch / "old")
    new = checkout.copy_working_tree(scratch / "new")
    return [checkout.tests_in(copy, arguments, command, hash_seed=1) for copy in (old, new)]
