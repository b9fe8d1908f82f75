"""One small package, `demo`, as each package manager's registry serves it."""

import base64
import gzip
import hashlib
import io
import json
import tarfile
import zipfile


def _zip(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as entries:
        for name, text in files.items():
            entries.writestr(name, text)
    return archive.getvalue()


def wheel(name, prints="installed"):
    info = f"{name}-1.0.dist-info"
    return _zip(
        {
            f"{name}.py": f"print({prints!r})\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
            f"{info}/RECORD": "",
        }
    )


def npm_package(registry, name, **fields):
    """Version 1.0.0, as {path: body} below the registry's URL."""
    manifest = {"name": name, "version": "1.0.0", **fields}
    archive, text = io.BytesIO(), json.dumps(manifest).encode()
    with tarfile.open(fileobj=archive, mode="w:gz") as files:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(text)
        files.addfile(entry, io.BytesIO(text))
    path = f"/{name}/-/{name.rpartition('/')[2]}-1.0.0.tgz"
    digest = base64.b64encode(hashlib.sha512(archive.getvalue()).digest()).decode()
    dist = {"tarball": registry + path, "integrity": f"sha512-{digest}"}
    listing = {
        "name": name,
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {**manifest, "dist": dist}},
        "time": {"1.0.0": "2020-01-01T00:00:00.000Z"},
    }
    return {"/" + name.replace("/", "%2f"): listing, path: archive.getvalue()}


def _pypi(_, mark):
    name = "demo-1.0-py3-none-any.whl"
    page = f'<!DOCTYPE html><a href="../{name}">{name}</a>'
    return {"/demo/": page, f"/{name}": wheel("demo", mark)}


def _maven(_, mark):
    pom = (
        "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId>"
        "<artifactId>demo</artifactId><version>1</version><packaging>pom</packaging>"
        f"<description>{mark}</description></project>"
    )
    path = "/test/demo/1/demo-1.pom"
    return {path: pom, f"{path}.sha1": hashlib.sha1(pom.encode()).hexdigest()}


def _go(_, mark):
    module, path = "module demo.test/demo\n", "/demo.test/demo/@v/v1.0.0"
    files = {"demo.test/demo@v1.0.0/go.mod": module, "demo.test/demo@v1.0.0/mark": mark}
    return {f"{path}.info": {"Version": "v1.0.0"}, f"{path}.mod": module, f"{path}.zip": _zip(files)}


def _gems(_, mark):
    def text(value):
        return b'"%c%b' % (len(value) + 5, value.encode())

    # Ruby's Marshal of [[mark, Gem::Version.new("1"), "ruby"]].
    specs = b"\4\10[\6[\10%bU:\21Gem::Version[\6%b%b" % (text(mark), text("1"), text("ruby"))
    return {"/latest_specs.4.8.gz": gzip.compress(specs)}


def _apt(_, mark):
    digest = hashlib.sha256(mark.encode()).hexdigest()
    packages = (
        "Package: demo\nVersion: 1\nArchitecture: all\nFilename: demo.deb\n"
        f"Size: {len(mark)}\nSHA256: {digest}\nDescription: demo\n"
    )
    listed = f"{hashlib.sha256(packages.encode()).hexdigest()} {len(packages)} Packages"
    release = f"Date: Wed, 01 Jan 2020 00:00:00 UTC\nSHA256:\n {listed}\n"
    return {"/Release": release, "/Packages": packages, "/demo.deb": mark}


def _npm(url, mark):
    return npm_package(url, "demo", description=mark)


def serve_registries(server, origin, prefix, mark):
    """Serves each at PREFIX/NAME. Whoever installs the package finds `mark` in it."""
    registries = {"pypi": _pypi, "maven": _maven, "go": _go, "gems": _gems, "apt": _apt, "npm": _npm}
    for name, files in registries.items():
        server.route(f"{prefix}/{name}/*", (404, {}, ""))
        for path, body in files(f"{origin}{prefix}/{name}", mark).items():
            headers = {"Content-Type": "text/html"} if path.endswith("/") else {}
            server.route(f"{prefix}/{name}{path}", (200, headers, body))
