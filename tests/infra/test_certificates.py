from cryptography import x509

from luminal_infra.certificates import self_signed


def names(file):
    extensions = x509.load_pem_x509_certificate(file.read_bytes()).extensions
    return {
        str(n.value) for n in extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    }


def test_a_certificate_is_kept_until_a_new_host_needs_another(tmp_path):
    certificate, key = self_signed(tmp_path, [])
    first = certificate.read_bytes()
    assert key.stat().st_mode & 0o077 == 0
    assert self_signed(tmp_path, ["localhost"])[0].read_bytes() == first
    self_signed(tmp_path, ["models.example"])
    assert names(certificate) == {"localhost", "127.0.0.1", "::1", "models.example"}


def test_trusting_the_certificate_lets_it_sign_nothing(tmp_path):
    certificate = x509.load_pem_x509_certificate(self_signed(tmp_path, [])[0].read_bytes())
    assert not certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
