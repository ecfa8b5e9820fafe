#!/usr/bin/env bash
# Write the secrets that compose.yaml needs: .env, and a certificate for this machine in tls/.
# Each argument is one more host name for the certificate.
set -euo pipefail
cd "$(dirname "$0")"

if [[ -e .env || -e tls ]]; then
    echo "$PWD has secrets already, and the volumes depend on them. Keep .env and tls/." >&2
    exit 1
fi

umask 077
names=DNS:localhost,IP:127.0.0.1
for host; do names+=,DNS:$host; done
mkdir tls
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 825 \
    -subj "/CN=Luminal $(openssl rand -hex 4)" -addext "subjectAltName=$names" \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth \
    -keyout tls/key.pem -out tls/certificate.pem
chmod 644 tls/*  # Containers read them as other users. On this machine the folder guards them.

for name in OPERATOR_KEY RAY_AUTH_TOKEN DATABASE_PASSWORD STORE_SECRET GRAFANA_PASSWORD; do
    echo "$name=$(openssl rand -hex 32)"
done > .env
echo "Wrote $PWD/.env and $PWD/tls/."
