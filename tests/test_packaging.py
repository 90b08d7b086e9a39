import tomllib

from llamascope.core.system import paths


def test_every_folder_is_in_the_installed_package():
    listed = tomllib.loads((paths.PACKAGE / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    inits = (
        init
        for top in ("core", "gui", "kernels", "resources")
        for init in (paths.PACKAGE / top).rglob("__init__.py")
    )
    found = {".".join(("llamascope", *init.parent.relative_to(paths.PACKAGE).parts)) for init in inits}
    assert set(listed) == found | {"llamascope"}
