"""A page as a browser would take it apart."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.rows, self._in_cell = [], "", [], False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data

    def shape(self):
        return [(tag, sorted(attributes)) for tag, attributes in self.tags]

    def charts(self):
        """The texts in each chart."""
        sources = [
            a["src"].removeprefix("data:image/svg+xml;base64,") for tag, a in self.tags if tag == "img"
        ]
        roots = [ElementTree.fromstring(base64.b64decode(source, validate=True)) for source in sources]
        return [["".join(text.itertext()) for text in root.iterfind(".//{*}text")] for root in roots]
