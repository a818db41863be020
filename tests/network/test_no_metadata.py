import http.server
import os
import threading

import pytest

from tests.support import run_script

pytestmark = pytest.mark.network


@pytest.mark.parametrize("opted_in", [False, True])
def test_s3_asks_the_metadata_service_only_if_told_to(bridge, tmp_path, monkeypatch, opted_in):
    asked = []

    class Service(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_PUT = do_GET

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with http.server.HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        env = {"HOME": str(tmp_path), "AWS_EC2_METADATA_SERVICE_ENDPOINT": url, "AWS_ENDPOINT_URL": url}
        if opted_in:
            env["AWS_EC2_METADATA_DISABLED"] = "false"
        source = "from actorrt import tune; tune.load('s3://runs/run')"
        assert "credentials" in run_script(tmp_path, source, env=env, check=False).stderr
        server.shutdown()
    assert bool(asked) == opted_in
