import contextlib

import aiohttp
import pytest
from yarl import URL

import actorrt
from actorrt.dashboard.server import serving
from actorrt.wire.auth import tokens
from tests.dashboard import scenes


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTORRT_HOME", str(tmp_path_factory.mktemp("home")))
        actorrt.block(scenes.make_runs(storage := tmp_path_factory.mktemp("runs")))
    return storage


class Visitor:
    def __init__(self, session, link):
        self.session, self.link = session, URL(link)
        self.bearer = {"Authorization": f"Bearer {self.link.query['token']}"}

    async def raw(self, path, headers=None, method="GET"):
        url = URL(f"{self.link.with_query(None)}{path}", encoded=True)
        async with self.session.request(method, url, headers=headers, allow_redirects=False) as response:
            return response.status, await response.text(), response.headers

    async def get(self, path, status=200, **query):
        url = URL(f"{self.link.with_query(None)}api/v1/{path}", encoded=True).with_query(query)
        async with self.session.get(url, headers=self.bearer) as response:
            assert response.status == status, await response.text()
            return await response.json()


@pytest.fixture
async def visit():
    async with contextlib.AsyncExitStack() as stack:

        async def start(storage, **options):
            token = tokens.load_token(create=True)
            link = await stack.enter_async_context(serving(str(storage), "auto", token, port=0, **options))
            session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
            return Visitor(await stack.enter_async_context(session), link)

        yield start
