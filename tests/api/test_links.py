import pytest
from hypothesis import given
from hypothesis import strategies as st

from bqflow_widget import InvalidInput
from bqflow_widget.api.links import TOOLS, Link, is_link, parse_link

PIECES = ["root=", "node=", "mode=", "&", "?", "#", "%", "%00", "%ff", "=", "a", "create", "\ud800"]
keys = st.text("abc:@+&=?#%/ é;", min_size=1).filter(lambda key: key == key.strip())


@pytest.mark.parametrize(
    "text",
    [
        "root=a:1@b+c&node=n&mode=operations",
        "?mode=operations&node=n&root=a%3A1%40b%2Bc",
        "https://dashboard.example/flows?root=a%3A1%40b%2Bc&node=n&mode=operations&tab=x#top",
        "http://dashboard.example/#/flows?root=a:1@b+c&node=n&mode=operations",
        " <https://dashboard.example/flows?root=a:1@b+c&amp;node=n&amp;mode=operations>\r\n",
        '"root=a:1@b+c&node=n&mode=operations&root=second"',
    ],
)
def test_links_as_people_paste_them(text):
    assert is_link(text)
    assert parse_link(text) == Link("a:1@b+c", "n", "operations")


@pytest.mark.parametrize(
    ("text", "link"),
    [
        ("root=a&node=%00&mode=destroy", Link("a")),
        ("root=a%0Ab&node=n", Link("n", "n")),
        ("root=%ff&mode=create", Link(mode="create")),
        (f"root=a&node={'n' * 3000}", Link("a")),
    ],
)
def test_invalid_parts_are_dropped(text, link):
    assert parse_link(text) == link


def test_a_link_to_nothing_is_refused_without_being_quoted():
    with pytest.raises(InvalidInput, match="names no job") as refusal:
        parse_link("https://user:hunter2@dashboard.example/flows")
    assert "hunter2" not in str(refusal.value)


def test_an_id_is_not_taken_for_a_link():
    assert not any(map(is_link, ["order-1", "bull:q:7", "uproot=1", "a=b&c=d"]))


@given(keys, st.none() | keys, st.sampled_from(TOOLS))
def test_a_link_reads_back_the_same(root, node, mode):
    assert parse_link(str(Link(root, node, mode))) == (root, node, mode)


@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join) | st.binary() | st.none())
def test_any_text_gives_a_sound_link_or_our_error(text):
    try:
        link = parse_link(text)
    except InvalidInput:
        return
    assert parse_link(str(link)) == link
