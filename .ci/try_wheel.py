"""Uses the installed wheel as a new user would. Its argument is the checkout that the wheel came from."""

import asyncio
import http.client
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import actorrt
from actorrt import tune


class Counter:
    def __init__(self, start):
        self.n = start

    def add(self, k):
        self.n += k
        return self.n


async def main():
    async with actorrt.init():
        counter = await actorrt.spawn(Counter, 10)
        assert await counter.add(2) == 12
        space = {"x": tune.grid_search([-2, 1, 3])}
        results = await tune.run(lambda config: config["x"] ** 2, space, metric="value", mode="min")
        assert results.best.config == {"x": 1}


def try_the_dashboard(files):
    """It serves its page, and each of these files of the checkout."""
    command = [sys.executable, "-m", "actorrt", "dashboard", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = urlsplit(server.stdout.readline().strip())
            connection = http.client.HTTPConnection(link.netloc)
            headers = {"Authorization": f"Bearer {link.query.removeprefix('token=')}"}
            for path, file in files.items():
                connection.request("GET", path, headers=headers)
                assert connection.getresponse().read() == file.read_bytes(), path
        finally:
            server.terminate()


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}


package, source = Path(actorrt.__file__).parent, Path(sys.argv[1], "actorrt")
assert "site-packages" in package.parts
missing = files_in(source) - files_in(package)
assert not missing, f"The wheel lacks {sorted(map(str, missing))}."
asyncio.run(main())
static = source / "dashboard" / "static"
served = {
    f"/static/{name}": static / name for name in files_in(static) if name.suffix in (".css", ".js", ".svg")
}
try_the_dashboard({"/": static / "index.html", **served})
print("The wheel works.")
