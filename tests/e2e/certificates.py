"""Authorities and certificates, from the openssl command."""

import subprocess


def make(folder, name, issuer=None, names="IP:127.0.0.1"):
    """Returns the paths of the certificate and of its key. With no issuer, it is an authority."""
    paths = folder / f"{name}.crt", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-days", "2", "-subj", f"/CN={name}", "-out", paths[0], "-keyout", paths[1]]
    if issuer:
        command += ["-CA", issuer[0], "-CAkey", issuer[1], "-addext", f"subjectAltName={names}"]
        command += ["-addext", "basicConstraints=CA:FALSE"]
    subprocess.run(command, check=True, capture_output=True)
    return paths
