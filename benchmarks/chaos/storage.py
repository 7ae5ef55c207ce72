"""The corpus on loopback: in an S3 bucket, and over HTTP. One nginx serves both, so stopping it stops all reads."""

import contextlib
import importlib.util

import storage_servers

_INLINE_BYTES = 1 << 20  # above any file's size, so that SeaweedFS need not wait for a volume


def is_installed():
    return storage_servers.are_installed() and bool(importlib.util.find_spec("obstore"))


@contextlib.contextmanager
def serving(corpus, folder):
    """Gives the nginx."""
    folder.mkdir()
    with storage_servers.S3(folder, _INLINE_BYTES) as s3:
        for part in filter(lambda part: (corpus / part).exists(), ("classes", "shards", "parquet")):
            s3.upload(corpus / part, "corpus", part)
        rules = f"access_log off; location /files/ {{ alias {corpus}/; }}"
        with storage_servers.Proxy(folder / "nginx", s3, rules=rules) as nginx:
            yield nginx
