"""Starts a throw-away database server on loopback.

Usage: python databases.py mariadb|mysql|postgres COMMAND...
       python databases.py sql STATEMENT...

The command runs with DB_KIND, DB_URL (a user with every right, and an empty database) and DB_CA (the signer of the
server's certificate; TLS is optional). DB_OPTIONS overrides the server's options, as in `--skip-log-bin` or
`--wal_level=replica`. The servers are those that ./test installs. `sql` runs statements at DB_URL and prints rows.
"""

import os
import pwd
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from stores import HOST, Variables, free_ports

PASSWORD = "password-for-tests"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).resolve().parents[2] / "target")
TOOLS = Path(os.environ.get("SPANWISE_TOOLS") or TARGET / "tools").resolve()
# A server's command, and the keywords for Popen.
Launch = tuple[list[str], dict[str, Any]]


def connect(url: str) -> Any:
    """A DB-API connection in autocommit mode. Drivers are slow to import, so only the one needed is."""
    parts = urlsplit(url)
    if parts.scheme != "mysql":
        import psycopg

        return psycopg.connect(url, autocommit=True)
    import pymysql

    return pymysql.connect(
        host=parts.hostname,
        port=parts.port or 3306,
        user=unquote(parts.username or ""),
        password=unquote(parts.password or ""),
        database=unquote(parts.path[1:]),
        autocommit=True,
        local_infile=True,
    )


def run(command: list[str], **keywords: Any) -> None:
    done = subprocess.run(command, check=False, capture_output=True, text=True, **keywords)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def certify(folder: Path) -> None:
    """Writes ca.pem and server.pem. They differ because rustls refuses a CA's certificate as a server's."""
    request = "openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30"
    authority = "-subj /CN=tests -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign"
    server = "-subj /CN=localhost -CA ca.pem -CAkey ca.key -addext basicConstraints=critical,CA:FALSE"
    server += f" -addext subjectAltName=DNS:localhost,IP:{HOST} -addext extendedKeyUsage=serverAuth"
    for name, options in {"ca": authority, "server": server}.items():
        run(f"{request} {options} -keyout {name}.key -out {name}.pem".split(), cwd=folder)


def mysql_options(folder: Path, port: int) -> tuple[list[str], list[str]]:
    """What MySQL and MariaDB share: the options for making the data folder, and those for serving it."""
    (folder / "init.sql").write_text(
        "SET sql_log_bin=0;\n"
        "CREATE DATABASE test;\n"
        f"CREATE USER test@'%' IDENTIFIED BY '{PASSWORD}';\n"
        "GRANT ALL ON *.* TO test@'%' WITH GRANT OPTION;\n"
    )
    storage = [f"--datadir={folder}/data", f"--tmpdir={folder}", *(["--user=root"] if os.geteuid() == 0 else [])]
    storage += ["--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0", "--innodb-flush-method=nosync"]
    serving = [f"--bind-address={HOST}", f"--port={port}", "--socket=socket", "--skip-name-resolve"]
    serving += [f"--init-file={folder}/init.sql", f"--ssl-cert={folder}/server.pem", f"--ssl-key={folder}/server.key"]
    serving += ["--log-bin=binlog", "--binlog-format=ROW", "--binlog-row-image=FULL", "--server-id=1"]
    serving += ["--sync-binlog=0", "--local-infile=1", "--default-time-zone=+07:00", "--character-set-server=utf8mb4"]
    return storage, [*storage, *serving, "--innodb-buffer-pool-size=1G"]


def prepare_mysql(folder: Path, port: int) -> Launch:
    storage, serving = mysql_options(folder, port)
    server = [f"{TOOLS}/mysql/bin/mysqld", "--no-defaults"]
    template = TOOLS / "mysql/template"
    if os.access(template, os.R_OK):
        shutil.copytree(template, folder / "data")
    else:
        run([*server, *storage, "--initialize-insecure"])
        # That takes seconds, so keep the result, unless the tools are read-only or another start was first.
        with suppress(OSError), tempfile.TemporaryDirectory(dir=template.parent) as staging:
            shutil.copytree(folder / "data", f"{staging}/data", ignore=shutil.ignore_patterns("auto.cnf"))
            os.rename(f"{staging}/data", template)
    return [*server, *serving, "--mysqlx=OFF"], {}


def prepare_mariadb(folder: Path, port: int) -> Launch:
    storage, serving = mysql_options(folder, port)
    home = TOOLS / "mariadb/usr"
    server = [f"{home}/sbin/mariadbd", "--no-defaults", f"--basedir={home}", "--debug-no-sync"]
    environment = os.environ | {"LD_LIBRARY_PATH": ":".join(map(str, home.glob("lib/*-linux-*")))}
    # The part of mariadb-install-db that matters; the script needs programs of other packages.
    script = "CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket=NULL;\n"
    for name in ("system_tables", "performance_tables", "system_tables_data"):
        script += next(home.glob(f"share/*/*_{name}.sql")).read_text()
    (folder / "data").mkdir()
    run([*server, *storage, "--bootstrap"], input=script, env=environment)
    return [*server, *serving], {"env": environment}


def copy_postgres(home: Path, copy: Path) -> None:
    """Copies the installation to where another user can reach it."""

    def link(source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError:
            shutil.copy(source, target)

    for part in ("bin", "lib", "share"):
        skip = shutil.ignore_patterns("*.a", "doc", "man", "terminfo")
        shutil.copytree(home / part, copy / part, symlinks=True, ignore=skip, copy_function=link)
    # The programs find their data by absolute paths. Rewrite those as conda does, keeping each string's length.
    old, new = bytes(home), bytes(copy)
    if len(new) > len(old):
        raise RuntimeError(f"as root, the path {home} must be at least as long as {copy}")
    for program in (copy / "bin/initdb", copy / "bin/postgres"):
        code = program.read_bytes()
        code = re.sub(re.escape(old) + rb"([^\0]*)", lambda path: (new + path[1]).ljust(len(path[0]), b"\0"), code)
        program.unlink()  # it may be a link to the original
        program.write_bytes(code)
        program.chmod(0o755)


def prepare_postgres(folder: Path, port: int) -> Launch:
    home, data = TOOLS / "postgres", folder / "data"
    data.mkdir()
    (folder / "password").write_text(PASSWORD)
    keywords: dict[str, Any] = {"cwd": data, "env": {"PATH": os.defpath}}
    if os.geteuid() == 0:  # PostgreSQL refuses root
        nobody = pwd.getpwnam("nobody")
        keywords |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        for path in [folder, *folder.iterdir()]:
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
        copy_postgres(home, folder / "pg")
        home = folder / "pg"
    options = ["--username=test", f"--pwfile={folder}/password", "--auth=scram-sha-256", "--no-sync"]
    run([f"{home}/bin/initdb", *options, "--encoding=UTF8", "--no-locale", str(data)], **keywords)
    server = f"{home}/bin/postgres"
    run([server, "--single", "-F", "-D", str(data), "postgres"], input="CREATE DATABASE test\n", **keywords)
    options = [f"--listen_addresses={HOST}", f"--port={port}", "--unix_socket_directories=", "--timezone=Asia/Bangkok"]
    options += ["--ssl=on", f"--ssl_cert_file={folder}/server.pem", f"--ssl_key_file={folder}/server.key"]
    options += ["--wal_level=logical", "--max_replication_slots=20", "--max_wal_senders=20", "--shared_buffers=512MB"]
    # synchronous_commit stays on: without fsync it is free, and logical decoding sees only flushed commits.
    options += ["--fsync=off", "--full_page_writes=off", "--max_wal_size=4GB"]
    return [server, "-D", str(data), *options], keywords


PREPARERS = {"mariadb": prepare_mariadb, "mysql": prepare_mysql, "postgres": prepare_postgres}


@contextmanager
def database(kind: str) -> Iterator[Variables]:
    """Yields an environment that names a new server."""
    # Root's own TMPDIR may be closed to the user that PostgreSQL runs as.
    with tempfile.TemporaryDirectory(dir="/tmp" if kind == "postgres" and os.geteuid() == 0 else None) as name:
        folder, (port,) = Path(name), free_ports(1)
        certify(folder)
        command, keywords = PREPARERS[kind](folder, port)
        command += shlex.split(os.environ.get("DB_OPTIONS", ""))
        url = f"{'postgres' if kind == 'postgres' else 'mysql'}://test:{PASSWORD}@{HOST}:{port}/test"
        log = folder / "log"
        with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, **keywords) as server:
            try:
                deadline = time.monotonic() + 120
                while not any(f"ready {words}" in log.read_text() for words in ("for connections", "to accept")):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"{kind} did not start:\n{log.read_text()}")
                    time.sleep(0.02)
                yield os.environ | {"DB_KIND": kind, "DB_URL": url, "DB_CA": f"{folder}/ca.pem"}
            finally:
                # A killed PostgreSQL would leave its workers and shared memory behind.
                server.send_signal(signal.SIGQUIT if kind == "postgres" else signal.SIGKILL)


def show(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "NULL" if value is None else str(value)


def sql(statements: list[str]) -> None:
    with closing(connect(os.environ["DB_URL"])) as connection:
        cursor = connection.cursor()
        for statement in statements:
            try:
                cursor.execute(statement)
            except connection.Error as error:
                sys.exit(f"error: {error}")
            for row in cursor.fetchall() if cursor.description else []:
                print(*map(show, row), sep="\t")


if __name__ == "__main__":
    if sys.argv[1] == "sql":
        sql(sys.argv[2:])
    else:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the server is stopped too
        with database(sys.argv[1]) as variables:
            status = subprocess.call(sys.argv[2:], env=variables)
        sys.exit(status)
