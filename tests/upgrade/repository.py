"""A git repository of a test's own."""

import subprocess

from tests.replay.command import command_line, environment


class Repository:
    def __init__(self, folder):
        self.root, self.cache = folder / "project", folder / "cache"
        self.root.mkdir()
        self.git("init")

    def git(self, *arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.run(command, cwd=self.root, check=True, capture_output=True).stdout

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message", "release")

    def edit(self, file, old, new):
        path = self.root / file
        source = path.read_text()
        assert source.count(old) == 1, old
        path.write_text(source.replace(old, new))

    def upgrade_check(self, *arguments, base="HEAD", **variables):
        variables = {"PYTHONPATH": "", "TENANTKIT_CACHE": str(self.cache)} | variables
        return subprocess.run(
            command_line("upgrade-check", "--base", base, *arguments),
            cwd=self.root,
            env=environment(**variables),
            capture_output=True,
            text=True,
            timeout=600,
        )
