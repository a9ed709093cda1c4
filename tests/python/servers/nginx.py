"""Real nginx, over HTTP and TLS."""

import json
import os
import shutil
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from .process import HOST, ProcessServer

CONFIG = """
daemon off;
# One process keeps the caller's user, so it can read private folders, and it logs in order.
master_process off;
%(user)s
pid nginx.pid;
error_log stderr;
events { worker_connections 2048; }
http {
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    log_format records escape=json '[$connection, $status, "$http_range", "$request_uri"]';
    access_log access.log records;
    default_type application/octet-stream;
    sendfile on;
    keepalive_requests 1000000;
    limit_conn_zone $server_addr zone=few:64k;
    server {
        listen %(host)s:%(port)d backlog=2048;
        listen %(host)s:%(tls_port)d backlog=2048 ssl;
        ssl_certificate server.pem;
        ssl_certificate_key server.key;
        ssl_protocols TLSv1.2 TLSv1.3;
        root root;
        location /private/ {
            if ($http_authorization != "Bearer sesame") { return 401; }
            alias root/;
        }
        location /few/ {
            limit_conn few 4;
            limit_rate 20m;
            # Otherwise the first second's worth, which is most ranges, goes out at once.
            sendfile_max_chunk 64k;
            alias root/;
        }
        location /downgrade/ {
            if ($request_uri ~ ^/downgrade(.*)) { return 302 http://%(host)s:%(port)d$1; }
        }
        location = /.unlogged {
            access_log off;
            return 204;
        }
    }
}
"""

OPENSSL_CONFIG = f"""
[req]
distinguished_name = name
[name]
[ca]
basicConstraints = critical, CA:true
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[server]
subjectAltName = IP:{HOST}, DNS:s3.localhost, DNS:*.s3.localhost
extendedKeyUsage = serverAuth
authorityKeyIdentifier = keyid
"""


class Record(NamedTuple):
    connection: int
    status: int
    range: str | None
    path: str


def find_nginx():
    return shutil.which("nginx") or shutil.which("/usr/sbin/nginx")


def has_openssl():
    return shutil.which("openssl") is not None


def make_certificates(folder):
    (folder / "openssl.cnf").write_text(OPENSSL_CONFIG)
    for name, signer in ("ca", ""), ("server", "-CA ca.pem -CAkey ca.key"):
        command = f"""
            openssl req -x509 -config openssl.cnf -extensions {name} -subj /CN=test-{name} -days 2
            -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.pem
            {signer}
        """
        done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


class Nginx(ProcessServer):
    """Serves `root` at /, /private/ (bearer token), /few/ (4 at once) and /downgrade/ (to http)."""

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.root = self.folder / "root"
        self.ca_file = self.folder / "ca.pem"

    def start(self):
        self.root.mkdir(parents=True, exist_ok=True)
        make_certificates(self.folder)
        self.port, tls_port = self.reserve_port(), self.reserve_port()
        self.url = f"http://{HOST}:{self.port}"
        self.tls_url = f"https://{HOST}:{tls_port}"
        user = "user root;" if os.geteuid() == 0 else ""
        config = CONFIG % {"user": user, "host": HOST, "port": self.port, "tls_port": tls_port}
        (self.folder / "nginx.conf").write_text(config)
        self.access_log = self.cleanup.enter_context(
            (self.folder / "access.log").open("w+", errors="replace")
        )
        nginx = find_nginx() or "nginx"
        self.launch([nginx, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"], self.folder)
        self.wait_until_works(self.round_trip)

    def round_trip(self):
        with closing(HTTPConnection(HOST, self.port, timeout=10)) as connection:
            connection.request("GET", "/.unlogged")
            connection.getresponse()

    def requests(self):
        """Those finished since the last call."""
        # nginx logs a request after its reply has gone, but before it answers another.
        self.round_trip()
        return [
            Record(connection, status, byte_range or None, unquote(target.partition("?")[0]))
            for connection, status, byte_range, target in map(json.loads, self.access_log)
        ]
