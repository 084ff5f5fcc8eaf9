import pytest

from tests.browsers import launch_browser


@pytest.fixture(scope="module")
def get_context():
    """Return a function that gives one browser context for each set of options, so that Plotly is cached."""
    contexts = {}

    def get_or_create(options):
        if (key := repr(options)) not in contexts:
            contexts[key] = browser.new_context(**options)
        return contexts[key]

    with launch_browser() as browser:
        yield get_or_create


@pytest.fixture
def open_page(get_context):
    """Return a function that opens a URL. The test fails on a console error or a request to another site."""
    errors = []
    pages = []

    def record_console_message(message):
        if message.type in ("error", "warning"):
            errors.append(message.text)

    def open_url(url, **context_options):
        allowed_prefixes = (url.partition("#")[0], "blob:", "data:")
        page = get_context(context_options).new_page()
        pages.append(page)
        page.errors = errors
        page.on("console", record_console_message)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on(
            "request", lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url)
        )
        page.goto(url)
        return page

    yield open_url
    for page in pages:
        if page.url.startswith("http"):
            page.evaluate("localStorage.clear()")
        page.close()
    assert errors == []
