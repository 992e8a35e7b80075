"""The loader, on made-up files in each release's layout, served from this process."""

import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import unsup_jax as uj

LAYOUTS = {
    "ml-latest-small": {
        "ratings.csv": "userId,movieId,rating,timestamp\r\n1,1,4.0,90\r\n2,2,3.0,91\r\n",
        "movies.csv": 'movieId,title,genres\r\n1,"Été, Un (1995)",Action|Western\r\n2,B,Drama\r\n',
    },
    "ml-1m": {
        "ratings.dat": "1::1::4::90\n2::2::3::91\n",
        "movies.dat": "1::Été, Un (1995)::Action|Western\n2::B::Drama\n",
        "users.dat": "1::F::1::10::48067\n2::M::56::16::07072\n",
    },
    "ml-100k": {
        "u.data": "1\t1\t4\t90\n2\t2\t3\t91\n",
        "u.item": f"1|Été, Un (1995)|01-Jan-1995||url|0|1{'|0' * 16}|1\n"
        f"2|B|||url{'|0' * 8}|1{'|0' * 10}\n",
        "u.user": "1|24|F|writer|48067\n2|53|M|other|07072\n",
    },
}


def publish(folder, name):
    with zipfile.ZipFile(folder / f"{name}.zip", "w") as archive:
        for file, text in LAYOUTS[name].items():
            archive.writestr(f"{name}/{file}", text.encode("utf-8" if "csv" in file else "latin-1"))
    return folder / f"{name}.zip"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The loader, pointed at a loopback server of `tmp_path`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield partial(uj.io.load_movielens, url=url, cache=tmp_path / "cache")
        server.shutdown()


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_is_downloaded_once_and_gives_the_same_tables(name, load, tmp_path):
    archive = publish(tmp_path, name)
    load(name)
    archive.unlink()
    data = load(name)
    assert data.ratings.rows() == [("1", "1", 4, 90), ("2", "2", 3, 91)]
    assert data.items.rows() == [("1", "Été, Un (1995)", "Action|Western"), ("2", "B", "Drama")]
    if name != "ml-latest-small":
        assert data.users.select("gender", "zip").rows() == [("F", "48067"), ("M", "07072")]


def test_a_local_folder_or_archive_needs_no_download(load, tmp_path):
    archive = publish(tmp_path, "ml-1m")
    zipfile.ZipFile(archive).extractall(tmp_path)
    assert load(tmp_path / "ml-1m").ratings.equals(load(archive).ratings)
    assert not (tmp_path / "cache").exists()


def test_a_cut_download_is_an_error_and_is_not_kept(load, tmp_path):
    archive = publish(tmp_path, "ml-1m")
    archive.write_bytes(archive.read_bytes()[:100])
    with pytest.raises(ValueError, match="cut short"):
        load("ml-1m")
    publish(tmp_path, "ml-1m")
    assert len(load("ml-1m").ratings) == 2


def test_the_cache_keeps_two_addresses_apart(load, tmp_path):
    publish(tmp_path, "ml-1m")
    (tmp_path / "mirror").mkdir()
    publish(tmp_path, "ml-100k").rename(tmp_path / "mirror" / "ml-1m.zip")
    assert load("ml-1m").users["age"][0] == "1"
    assert load("ml-1m", url=load.keywords["url"] + "/mirror").users["age"][0] == "24"


@pytest.mark.parametrize("form", ["MD5 (ml-1m.zip) = {}\n", "{}  ml-1m.zip\n"])
def test_a_download_must_match_a_published_checksum(form, load, tmp_path):
    archive = publish(tmp_path, "ml-1m")
    (tmp_path / "ml-1m.zip.md5").write_text(form.format("0" * 32))
    with pytest.raises(ValueError, match="does not match"):
        load("ml-1m")
    (tmp_path / "ml-1m.zip.md5").write_text(
        form.format(hashlib.md5(archive.read_bytes()).hexdigest())
    )
    assert len(load("ml-1m").ratings) == 2


def test_what_is_absent_is_named(load, tmp_path):
    with pytest.raises(OSError, match="404"):
        load("ml-25m")
    with pytest.raises(FileNotFoundError, match="ml-2m is no folder"):
        load("ml-2m")
    with pytest.raises(ValueError, match=r"holds no ratings\.csv"):
        load(tmp_path)
