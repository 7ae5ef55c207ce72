"""A real S3 server, SeaweedFS, and nginx in front of it to add latency or faults. Both listen on loopback only.

The benchmarks reach this file through a link.
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KEY, SECRET = "dummy-access-key", "dummy-secret-key"
ECHO_MODULE = "/usr/lib/nginx/modules/ngx_http_echo_module.so"
_buckets = itertools.count()


def are_installed():
    return bool(shutil.which("weed") and shutil.which("nginx") and os.path.exists(ECHO_MODULE))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _wait_for(attempt, process):
    for _ in range(1200):
        with contextlib.suppress(OSError):
            return attempt()
        if process.poll() is not None:
            break
        time.sleep(0.05)
    raise RuntimeError(f"{process.args[0]} did not start.")


class Server:
    process = None

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def options(self):
        """As `storage_options`. With keys given, no client looks for a metadata service."""
        return {"endpoint": self.endpoint, "access_key_id": KEY, "secret_access_key": SECRET, "region": "us-east-1"}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()


class S3(Server):
    """With one bucket that anyone may read, `public`.

    Files of up to `inline_bytes` stay in its database. Others need a volume, which takes no writes for the first 15 s.
    """

    def __init__(self, folder, inline_bytes=0):
        self._inline_bytes = inline_bytes
        self.folder, self._ports = Path(folder), free_ports(8)
        self.port = self._ports[6]
        identities = [
            {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]},
            {"name": "anonymous", "actions": ["Read:public", "List:public"]},
        ]
        (self.folder / "s3.json").write_text(json.dumps({"identities": identities}))

    def start(self):
        names = (f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc"))
        command = ["weed", "server", "-s3", f"-dir={self.folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += [f"{name}={port}" for name, port in zip(names, self._ports, strict=True)]
        command += [f"-{part}.localSocket={self.folder}/{part}.sock" for part in ("filer", "s3")]
        command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false", "-volume.max=10000"]
        command += ["-master.volumeSizeLimitMB=1024", "-volume.minFreeSpace=1MiB", "-master.peers=none"]
        command += [f"-filer.saveToFilerLimit={self._inline_bytes}"]
        environment = os.environ | {"AWS_EC2_METADATA_DISABLED": "true", "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)
        _wait_for(lambda: socket.create_connection(("127.0.0.1", self.port)).close(), self.process)
        self.put("public", {"ready": bytes(5000)})

    def stop(self):
        self.process.kill()
        self.process.wait()
        for part, port in zip(("master", "volume", "filer", "s3"), self._ports[1::2], strict=True):
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def put(self, bucket, files):
        """`files` has the bytes for each key. The bucket is made if need be."""
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda item: self._filer("PUT", bucket, *item), files.items()))

    def upload(self, path, bucket=None, below=""):
        """A file, or all that a folder holds, into a new bucket. Returns its URL."""
        path, bucket = Path(path), bucket or f"bucket-{next(_buckets)}"
        files, root = ([path], path.parent) if path.is_file() else (filter(Path.is_file, path.rglob("*")), path)
        self.put(bucket, {os.path.join(below, file.relative_to(root)): file.read_bytes() for file in files})
        return "/".join(filter(None, (f"s3://{bucket}", below, path.name if path.is_file() else "")))

    def mark_folders(self, bucket, keys):
        """The empty objects, with a slash at their end, that a console makes for folders."""
        code = "import boto3, sys\nfor key in sys.argv[2:]: boto3.client('s3').put_object(Bucket=sys.argv[1], Key=key)"
        keys_and_place = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": self.endpoint}
        subprocess.run([sys.executable, "-c", code, bucket, *keys], env=os.environ | keys_and_place, check=True)

    def delete(self, bucket, key):
        self._filer("DELETE", bucket, key)

    def _filer(self, method, bucket, key, data=None):
        """Not through obstore, whose threads would be in the way of the tests that fork."""
        url = f"http://127.0.0.1:{self._ports[4]}/buckets/{bucket}/{urllib.parse.quote(key)}"
        url += "?collection=all"  # or each bucket would wait for a volume of its own
        request = urllib.request.Request(url, data, {"Content-Type": "application/octet-stream"}, method=method)
        _wait_for(
            lambda: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close(), self.process
        )


class Proxy(Server):
    """nginx, before an S3 server or a folder. `rules` are further lines for its server block.

    With a `mirror`, a folder of the buckets, it sends objects from there, and so takes less of the machine's CPU.
    """

    def __init__(self, folder, behind, latency=0.0, rules="", mirror=None):
        self.folder, self.port = Path(folder), free_ports(1)[0]
        self.folder.mkdir(exist_ok=True)
        (self.folder / "requests").write_bytes(b"")
        self._seen = 0  # bytes of that log
        is_server = isinstance(behind, Server)
        serve = (
            """proxy_pass http://s3; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_set_header Host $http_host; proxy_buffers 64 64k; proxy_max_temp_file_size 0;"""
            if is_server
            else f"root {behind};"
        )
        first = f"root {mirror}; try_files $uri @server;" if mirror else serve
        paths = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (self.folder / "rules").write_text(rules)
        (self.folder / "nginx.conf").write_text(f"""
            load_module {ECHO_MODULE}; daemon off; master_process off; pid pid; error_log errors;
            worker_rlimit_nofile 8192; events {{ worker_connections 4096; }}
            http {{
                {paths} sendfile on; keepalive_requests 1000000;
                log_format brief '$request_method $status $body_bytes_sent $request_uri'; access_log requests brief;
                upstream s3 {{ server 127.0.0.1:{behind.port if is_server else 1}; keepalive 256; }}
                server {{
                    listen 127.0.0.1:{self.port} backlog=4096;
                    include rules;
                    location / {{ {f"echo_sleep {latency}; echo_exec @behind;" if latency else first} }}
                    location @behind {{ {first} }}
                    location @server {{ {serve} }}
                }}
            }}""")

    def start(self):
        self.process = subprocess.Popen(["nginx", "-p", f"{self.folder}/", "-c", "nginx.conf", "-e", "errors"])
        _wait_for(lambda: socket.create_connection(("127.0.0.1", self.port)).close(), self.process)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        self.process.wait()

    def change(self, rules):
        """Start again on the same port, with other rules."""
        self.stop()
        (self.folder / "rules").write_text(rules)
        self.start()

    def requests(self):
        """The method, status, bytes sent and path of each one since the last call."""
        # nginx writes a line after its reply. Once it has answered again, it has written the earlier ones.
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
        with open(self.folder / "requests", "rb") as log:
            log.seek(self._seen)
            new = b"".join(log.read().rpartition(b"\n")[:2])
        self._seen += len(new)
        lines = [line.split(" ", 3) for line in new.decode().splitlines()]
        return [(method, int(status), int(size), path) for method, status, size, path in lines]
