"""Runs pip 20.3.4, less the two things that make it take minutes on Python 2.7.

It parses each page of the index with html5lib, and judges every file there, of which one page can list ten thousand.
It also does so again each time that it looks at a package, since its own cache needs Python 3.
"""

import re
import sys

from pip._internal.cli.main import main
from pip._internal.index import package_finder
from pip._internal.models.link import Link
from pip._vendor.six.moves import html_parser, urllib_parse

MYPY = False
if MYPY:
    from typing import Any, Iterator  # noqa: F401

PYTHON = "{}{}".format(*sys.version_info[:2])
# Sdists, and the wheels that may fit this Python. pip judges the ones that are left.
MAY_FIT = re.compile(
    r"\.(tar\.gz|tar\.bz2|tgz|zip)\b|(py[23]\d*|cp" + PYTHON + r"|abi3)\b[^/#]*-(any|[^/#-]*linux[^/#-]*x86_64)\.whl"
)
TAG = re.compile(r"<(a|base)\s((?:[^>\"']|\"[^\"]*\"|'[^']*')*)>", re.IGNORECASE)
ATTRIBUTE = re.compile(r"([\w-]+)(?:\s*=\s*(?:\"([^\"]*)\"|'([^']*)'|(\S+)))?")


def parse_links(page):
    # type: (Any) -> Iterator[Any]
    unescape = html_parser.HTMLParser().unescape
    base = page.url
    for tag, text in TAG.findall(page.content.decode("utf-8", "replace")):
        if tag.lower() == "a" and not MAY_FIT.search(text):
            continue
        found = ATTRIBUTE.findall(text)
        attributes = {parts[0].lower(): unescape("".join(parts[1:])) for parts in found}
        url = urllib_parse.urljoin(base, attributes.get("href", ""))
        if tag.lower() == "base":
            base = url
        else:
            yield Link(url, page.url, attributes.get("data-requires-python"), attributes.get("data-yanked"))


find_all_candidates = package_finder.PackageFinder.find_all_candidates
candidates = {}  # type: Any


def find_candidates_once(finder, name):
    # type: (Any, str) -> Any
    if name not in candidates:
        candidates[name] = find_all_candidates(finder, name)
    return list(candidates[name])


package_finder.parse_links = parse_links
package_finder.PackageFinder.find_all_candidates = find_candidates_once
sys.exit(main(sys.argv[1:]))
