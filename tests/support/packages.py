"""The packages of the base install, for a Python that has none of its own."""

from importlib import metadata

from packaging.requirements import Requirement


def _base_packages(name="convloom"):
    """The distributions that one needs without extras, and theirs."""
    for requirement in map(Requirement, metadata.requires(name) or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            yield metadata.distribution(requirement.name)
            yield from _base_packages(requirement.name)


def link_base_packages(folder, without=()):
    """Fills a folder with links to this environment's copies, so that nothing is downloaded."""
    needed = {
        top: each.locate_file(top)
        for each in _base_packages()
        if each.name.lower() not in without
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}
    }
    for top, target in needed.items():
        (folder / top).symlink_to(target)
