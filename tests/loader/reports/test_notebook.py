"""What a notebook shows for a quarantine and for stats."""

from html.parser import HTMLParser

from faulty import Numbered, fail
from pictures import jpeg, photo, write_files

from runflat import transforms as T
from runflat.sources import ImageFolder


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += f" {data.strip()}".rstrip()


def test_quarantine_shows_pictures_and_keeps_names_as_text(tmp_path, make_loader):
    whole = jpeg(photo())
    root = write_files(tmp_path, {"a.jpg": whole, "<video>\x1b.jpg": whole[:-200], "empty.jpg": b""})
    loader = make_loader(ImageFolder(root), transform=T.Decode())
    assert Page(loader.quarantine._repr_html_()).text == " 0 in quarantine"
    list(loader)
    page = Page(loader.quarantine._repr_html_())
    assert page.tags.count("img") == 1
    assert "video" not in page.tags
    assert all(words in page.text for words in ("2 in quarantine", r"<video>\x1b.jpg", "empty.jpg"))


def test_a_long_quarantine_is_cut_short_and_stats_show_counts_and_steps(make_loader):
    loader = make_loader(Numbered(30, dict.fromkeys(range(20), fail)), transform=lambda same: same, max_failures=20)
    assert "Epoch 0" in Page(loader.stats()._repr_html_()).text
    list(loader)
    assert "and 8 more" in Page(loader.quarantine._repr_html_()).text
    text = Page(loader.stats()._repr_html_()).text
    assert "restarts 30 10 20 0" in text
    assert "<lambda>" in text
