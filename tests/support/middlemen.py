"""What can stand between an agent and a test's PostgreSQL: PgBouncer, and a line that breaks."""

import select
import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress

from sqlalchemy import make_url

from tests.support.helpers import eventually
from tests.support.postgres import PASSWORD, free_port


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def at_port(db, port):
    return make_url(db).set(port=port).render_as_string(hide_password=False)


@contextmanager
def pgbouncer(cluster, db):
    """The URL of `db` through a pooler in transaction mode, whose two connections take turns."""
    port = free_port()
    (cluster.home / "users").write_text(f'"pix" "{PASSWORD}"\n')
    (cluster.home / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={cluster.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = md5\nauth_file = users\n"
        "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [find_pgbouncer(), "--quiet", "pgbouncer.ini"]
    with subprocess.Popen(command, cwd=cluster.home, user=cluster.user) as process:
        try:
            eventually(is_listening)
            yield at_port(db, port)
        finally:
            process.kill()


class BreakingLine(socketserver.ThreadingTCPServer):
    """A proxy. Once `commits_to_pass` commits have passed, it delivers one more but drops its answer."""

    daemon_threads = True
    block_on_close = False

    def __init__(self, db):
        super().__init__(("127.0.0.1", 0), None)
        self.url = at_port(db, self.server_address[1])
        self.commits_to_pass = -1
        self._upstream = ("127.0.0.1", make_url(db).port)
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with socket.create_connection(self._upstream) as server, suppress(ConnectionError):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([client, server], [], [])[0][0]).recv(65_536):
                if source is server and b"COMMIT\0" in data:
                    self.commits_to_pass -= 1
                    if self.commits_to_pass == -1:
                        return
                (client if source is server else server).sendall(data)
