"""A path or a storage that cannot work gets an error that names the way out."""

import socket
from pathlib import Path

import pytest
from annotated import PNG
from pictures import write_files
from running import refusal, runflat

from runflat import DataLoader, read_quarantine, sources


@pytest.mark.parametrize("kind", [str, Path])
def test_a_url_is_refused_for_a_local_folder(kind):
    for name in ("cache", "quarantine_dir"):
        with pytest.raises(ValueError, match=f"{name} must be a local path"):
            DataLoader(range(4), **{name: kind("s3://bucket/folder")})
    with pytest.raises(ValueError, match="must be a local path"):
        read_quarantine(kind("s3://bucket/folder"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    ["check . --quarantine URL", "run --quarantine URL a.py", "report URL", "report . -o URL", "preview . -o URL"],
)
def test_commands_refuse_a_url_for_a_local_path(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "must be a local path" in refusal(*arguments.replace("URL", "s3://bucket/out").split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("source", [sources.open, sources.ImageFolder, sources.TarShards])
def test_a_url_in_a_path_object_is_refused(source):
    with pytest.raises(ValueError, match="Pass a string"):
        source(Path("s3://bucket/pets"))


def test_a_stopped_server_is_named(s3):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        options = {"endpoint": f"http://127.0.0.1:{closed.getsockname()[1]}", "retry_config": {"max_retries": 0}}
        with pytest.raises(OSError, match=r"Cannot connect to the server.*endpoint"):
            sources.open("s3://bucket/pets", storage_options=s3.options | options)


def test_a_wrong_bucket_is_named(s3):
    with pytest.raises(FileNotFoundError, match=r"No such bucket.*Check its name"):
        sources.open("s3://no-bucket/pets", storage_options=s3.options)


def test_a_missing_secret_key_is_named(s3, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY", raising=False)
    options = {name: value for name, value in s3.options.items() if name != "secret_access_key"}
    with pytest.raises(ValueError, match="Set AWS_SECRET_ACCESS_KEY"):
        sources.open("s3://public/pets", storage_options=options)


def test_the_report_command_that_check_prints_names_a_remote_target(s3, tmp_path):
    url = s3.upload(write_files(tmp_path / "pets", {"cat/good.png": PNG, "dog/bad.png": PNG[:30]}))
    flags = [f"--storage-option={name}={value}" for name, value in s3.options.items()]
    printed = runflat("check", url, *flags, "--workers=1", "--quarantine", tmp_path / "failed")[1]
    assert f"--target {url} --storage-option=endpoint={s3.endpoint}" in printed
    assert s3.options["secret_access_key"] not in printed
