"""How the dashboard's files are served, and where the vendored ones come from."""

import hashlib
import re
from pathlib import Path

import pytest

import luminal_gateway
from tests.gateway.gateways import Gateway

FILES = Path(luminal_gateway.__file__).parent / "dashboard"


@pytest.fixture
def http(database, tmp_path):
    return Gateway(database, tmp_path).http()


@pytest.mark.parametrize("path", ["/dashboard", "/dashboard/", "/dashboard/icon.svg"])
def test_it_needs_no_key_and_allows_nothing_but_its_own_files(http, path):
    response = http.get(path)
    assert response.status_code == 200
    policy = dict(p.split(" ", 1) for p in response.headers["Content-Security-Policy"].split("; "))
    assert policy.pop("require-trusted-types-for") == "'script'"
    assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'"}
    assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_a_file_that_the_browser_has_is_not_sent_again(http):
    first = http.get("/dashboard/scripts/main.js")
    assert first.content == (FILES / "scripts/main.js").read_bytes()
    assert first.headers["Cache-Control"] == "no-cache"
    again = http.get("/dashboard/scripts/main.js", headers={"If-None-Match": first.headers["ETag"]})
    assert (again.status_code, again.content) == (304, b"")


@pytest.mark.parametrize("path", ["nothing.js", "scripts", "%2e%2e/app.py", "%00", "a" * 5000])
def test_only_its_own_files_are_served(http, path):
    assert http.get(f"/dashboard/{path}").status_code == 404


def test_each_vendored_file_is_as_it_was_published_and_has_its_licence():
    vendor = FILES / "vendor"
    listed = re.findall(r"^\| `(.+?)` .* `(\w{64})` \|$", (vendor / "README.md").read_text(), re.M)
    files = [file for file in vendor.glob("*/*") if not file.name.startswith("LICENSE")]
    assert dict(listed) == {
        str(file.relative_to(vendor)): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in files
    }
    assert files and all(any(file.parent.glob("LICENSE*")) for file in files)
