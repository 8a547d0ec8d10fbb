"""An S3 server on loopback. It needs `weed`, which conda-forge has in the package `seaweedfs`."""

import json
import os
import socket
import subprocess
from contextlib import suppress
from time import sleep

from pyarrow import fs

# No client may look for a cloud's metadata service, or for a newer version of itself.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="key",
    AWS_SECRET_ACCESS_KEY="secret",
    AWS_DEFAULT_REGION="us-east-1",
    LITDATA_DISABLE_VERSION_CHECK="1",
    MAX_WAIT_TIME="20",  # The seconds for which LitData waits for a chunk.
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, folder):
        self._folder = folder
        folder.mkdir(exist_ok=True)
        user = {"name": "user", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        parts = ("master", "volume", "filer", "s3")
        self._ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
        self.address = f"127.0.0.1:{self._ports['s3.port']}"
        self.files = fs.S3FileSystem(endpoint_override=self.address, scheme="http", allow_bucket_creation=True)

    def url(self, name):
        return f"s3://bucket/{name}?region=us-east-1&scheme=http&endpoint_override={self.address}"

    def start(self):
        words = ["weed", "server", "-ip=127.0.0.1", "-master.telemetry=false", "-s3", "-s3.port.iceberg=0"]
        words += [f"-dir={self._folder}", f"-s3.config={self._folder / 's3.json'}", "-volume.max=100"]
        words += [f"-{name}={port}" for name, port in self._ports.items()]
        self._process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        for _ in range(60):
            sleep(1)
            with suppress(OSError):
                self.files.create_dir("bucket")
                self.files.open_output_stream("bucket/probe").close()
                return self
        self.kill()
        raise OSError("The S3 server did not start.")

    def __exit__(self, *_):
        self.kill()
