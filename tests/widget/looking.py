"""Measures what a person would see of an explorer in the browser."""

from playwright.sync_api import expect

IMPORT = "import bqflow_widget as bq"

_SIGHT = """(card) => {
    const box = card.getBoundingClientRect();
    const canvas = card.closest(".bqf-canvas").getBoundingClientRect();
    const zoom = box.width / card.offsetWidth;
    const sizes = [...card.querySelectorAll("*")].map((part) => getComputedStyle(part).fontSize);
    return {
        in_view: box.left >= canvas.left && box.right <= canvas.right
            && box.top >= canvas.top && box.bottom <= canvas.bottom,
        text_pixels: zoom * Math.min(...sizes.map(parseFloat)),
        place: [box.left - canvas.left, box.top - canvas.top, box.width].map(Math.round),
    };
}"""

_FAINT_TEXT = """(frame) => {
    const paint = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const luminance = (layers) => {
        for (paint.fillStyle of ["magenta", ...layers]) paint.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((c) => c / 255)
            .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const ratios = [...frame.querySelectorAll("*")]
        .filter((one) => one.checkVisibility() && !one.closest(":disabled, svg"))
        .filter((one) => [...one.childNodes].some((n) => n.nodeType === 3 && n.data.trim()))
        .map((one) => {
            const behind = [];
            for (let up = one; up !== frame; up = up.parentElement)
                behind.unshift(getComputedStyle(up).backgroundColor);
            const ratio = luminance([...behind, getComputedStyle(one).color]) / luminance(behind);
            return [one.textContent.slice(0, 40), Math.max(ratio, 1 / ratio)];
        });
    return {checked: ratios.length, faint: ratios.filter(([, ratio]) => ratio < 4.5)};
}"""


def sight(card):
    return card.evaluate(_SIGHT)


def assert_readable(card):
    expect(card).to_be_visible()
    seen = sight(card)
    assert seen["in_view"], seen
    assert seen["text_pixels"] >= 11, seen


def assert_contrast(explorer):
    """Every visible text has the 4.5 to 1 of WCAG AA against what the explorer paints behind it."""
    outcome = explorer.evaluate(_FAINT_TEXT)
    assert outcome["checked"] > 10
    assert outcome["faint"] == []


def assert_selected(explorer, name):
    expect(explorer.locator(".bqf-inspector header")).to_contain_text(name)


def picture(page):
    return page.locator("img[src^='data:image/svg+xml'][alt^='The flow of']")
