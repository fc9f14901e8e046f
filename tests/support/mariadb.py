"""A throwaway MariaDB server on loopback."""

import getpass
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from examples.servers import free_port, wait_until

SETUP = """
CREATE DATABASE example;
CREATE USER example@'127.0.0.1' IDENTIFIED BY 'example';
GRANT ALL ON *.* TO example@'127.0.0.1' WITH GRANT OPTION;
"""


@contextmanager
def mariadb_server():
    """Run a server, and give the keyword arguments that connect to it with every privilege."""
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        Path(home, "setup.sql").write_text(SETUP)
        options = ["--no-defaults", f"--datadir={home}/data", f"--user={getpass.getuser()}"]
        options += ["--skip-name-resolve", "--innodb-log-file-size=4M", f"--tmpdir={home}"]
        options += ["--innodb-buffer-pool-size=16M", "--innodb-flush-log-at-trx-commit=0"]
        options += ["--debug-no-sync"]
        subprocess.run(
            ["mariadb-install-db", *options, "--skip-test-db"], check=True, capture_output=True
        )
        options += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={home}/socket"]
        options += [f"--init-file={home}/setup.sql"]
        program = shutil.which("mariadbd") or "/usr/sbin/mariadbd"  # Often not on a user's PATH.
        with subprocess.Popen([program, *options], stderr=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: _greets(port), seconds=60)
                names = dict.fromkeys(("user", "password", "database"), "example")
                yield {"host": "127.0.0.1", "port": port, **names}
            finally:
                server.kill()


def _greets(port):
    """The port opens early. The greeting comes only once the setup has run."""
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=5) as connection:
        return bool(connection.recv(1))
    return False
