"""A real PostgreSQL and a real S3 server on loopback, which a test may kill and start again."""

import itertools
import json
import os
import random
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import psutil
import psycopg
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.platforms import eventually

# Below the ports that the system hands out, so that one stays free while its server is down.
_ports = itertools.count(random.randrange(20_000, 32_000))
_names = (f"luminal{number}" for number in itertools.count())


def free_port() -> int:
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_ports))):
            return port


def program(name: str) -> Path:
    folders = [*Path("/usr/lib/postgresql").glob("*/bin"), Path(sys.prefix, "servers/bin")]
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    return Path(found).resolve() if found else pytest.fail(f"No {name}; run `make test-cluster`.")


class Server:
    """A process and its descendants, with a folder whose path is short enough for sockets."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="luminal-test-", dir="/tmp"))
        self.process: subprocess.Popen | None = None

    @contextmanager
    def running(self) -> Iterator:
        try:
            self.start()
            yield self
        finally:
            self.kill()
            shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def killed(self) -> Iterator[None]:
        self.kill()
        try:
            yield
        finally:
            self.start()

    def start(self) -> None:
        log = self.folder / "output.log"
        with log.open("ab") as output:
            self.process = self.spawn(stdout=output, stderr=output, start_new_session=True)
        eventually(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None, log.read_text()

    def kill(self) -> None:
        if self.process:
            doomed = self.processes()
            for process in doomed:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()
            self.process = None
            eventually(lambda: not any(map(_lives, doomed)))

    def processes(self) -> list[psutil.Process]:
        main = psutil.Process(self.process.pid)
        return [main, *main.children(recursive=True)]


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Postgres(Server):
    def __init__(self) -> None:
        super().__init__()
        self.port, self.password = free_port(), secrets.token_hex(8)
        self._programs = program("postgres").parent
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        (self.folder / "password").write_text(self.password)
        if self._user:
            shutil.chown(self.folder, self._user)
        options = "-D data -U luminal -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        subprocess.run(
            [self._programs / "initdb", *options.split()],
            cwd=self.folder,
            user=self._user,
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def spawn(self, **options) -> subprocess.Popen:
        # No fsync: the tests kill processes, and never the machine.
        arguments = f"-D data -F -h 127.0.0.1 -p {self.port} -k {self.folder}".split()
        command = [self._programs / "postgres", *arguments]
        return subprocess.Popen(command, cwd=self.folder, user=self._user, **options)

    def answers(self) -> bool:
        with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
            return True
        return False

    def new_database(self) -> str:
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := next(_names))}")
        return self._url(name)

    def _url(self, name: str) -> str:
        return f"postgresql://luminal:{self.password}@127.0.0.1:{self.port}/{name}"


class Seaweed(Server):
    def __init__(self) -> None:
        super().__init__()
        self._ports = {
            f"{part}.port{kind}": free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        secret = secrets.token_hex(8)
        self.environment = {
            "AWS_ACCESS_KEY_ID": "luminal",
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        credentials = [{"accessKey": "luminal", "secretKey": secret}]
        identity = {"name": "luminal", "credentials": credentials, "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self.environment.items():
                patch.setenv(name, value)
            once = Config(retries={"total_max_attempts": 1}, read_timeout=5)
            self._client = boto3.Session().client("s3", endpoint_url=self.endpoint, config=once)

    def spawn(self, **options) -> subprocess.Popen:
        arguments = (
            "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false "
            "-master.volumeSizeLimitMB=256 -volume.max=64 -volume.minFreeSpace=0 "
            "-s3 -s3.config=s3.json -s3.port.iceberg=0 "
            f"-filer.localSocket={self.folder}/filer.sock -s3.localSocket={self.folder}/s3.sock"
        )
        ports = (f"-{name}={port}" for name, port in self._ports.items())
        command = [program("weed"), *arguments.split(), *ports]
        return subprocess.Popen(command, cwd=self.folder, **options)

    def answers(self) -> bool:
        with suppress(BotoCoreError, ClientError):
            if not self._client.list_buckets()["Buckets"]:
                self._client.create_bucket(Bucket="models")
            self._client.put_object(Bucket="models", Key="trial", Body=os.urandom(4096))
            return True
        return False

    def new_store(self) -> str:
        return f"s3://models/{next(_names)}"
