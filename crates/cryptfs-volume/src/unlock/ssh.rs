//! SSH private keys, in the forms that ssh takes: OpenSSH's own, PKCS#8, and OpenSSL's old PEM.
//!
//! age reads only some of them, and takes a key only as text. So each is decrypted here, and handed to age in a form that
//! it knows.

use age::secrecy::{ExposeSecret, SecretString};
use age::ssh::Identity;
use pkcs8::der::asn1::{AnyRef, OctetStringRef};
use pkcs8::der::{Decode, pem};
use pkcs8::{EncryptedPrivateKeyInfoRef, ObjectIdentifier, PrivateKeyInfoRef, pkcs5};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{Algorithm, Cipher, LineEnding, PrivateKey};
use zeroize::Zeroizing;

use super::pem::PrivateKeyBlock;

const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");

/// The cap on scrypt's N r p in PKCS#8, which is 256 MiB for one pass. OpenSSL's default is a sixteenth of it. The
/// library aborts if it cannot allocate.
const MAX_SCRYPT_WORK: u64 = 1 << 21;

/// Why a private key gives no identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SshKeyError {
    /// It is neither Ed25519 nor RSA, or it lies in a hardware token.
    OtherType,
    /// It is encrypted in a way that no library here knows.
    OtherCipher,
    Damaged,
    NoPassphrase,
    WrongPassphrase,
}

use SshKeyError::{Damaged, NoPassphrase, OtherCipher, OtherType, WrongPassphrase};

type Result<T> = std::result::Result<T, SshKeyError>;

/// The identity in `block`. It calls `passphrase` only if what lies in the clear shows no reason to refuse the key.
pub(super) fn identity(
    block: &PrivateKeyBlock<'_>,
    passphrase: impl FnOnce() -> Option<SecretString>,
) -> Result<Identity> {
    let (contents, passphrase) =
        (block.contents.as_ref().ok_or(Damaged)?, || passphrase().ok_or(NoPassphrase));
    match (block.kind, block.dek_info) {
        ("OPENSSH", _) => of_openssh(contents, passphrase),
        ("", _) => of_pkcs8(contents),
        ("ENCRYPTED", _) => of_pkcs8(decrypt_pkcs8(contents, passphrase)?.as_bytes()),
        ("RSA", None) => of_pkcs1(contents),
        // Nothing authenticates such a key. A wrong passphrase gives noise, which does not parse.
        ("RSA", Some(dek_info)) => {
            of_pkcs1(&decrypt_old_pem(dek_info, contents, passphrase)?).map_err(|_| WrongPassphrase)
        }
        _ => Err(OtherType),
    }
}

fn of_openssh(bytes: &[u8], passphrase: impl FnOnce() -> Result<SecretString>) -> Result<Identity> {
    let mut key = PrivateKey::from_bytes(bytes).map_err(|error| match error {
        // The library is built without ECDSA.
        ssh_key::Error::AlgorithmUnknown => OtherType,
        _ => Damaged,
    })?;
    if !matches!(key.algorithm(), Algorithm::Ed25519 | Algorithm::Rsa { .. }) {
        return Err(OtherType);
    }
    if key.is_encrypted() {
        key = key.decrypt(passphrase()?.expose_secret()).map_err(|_| WrongPassphrase)?;
    }
    of_key(&key)
}

fn of_pkcs8(der: &[u8]) -> Result<Identity> {
    let info = PrivateKeyInfoRef::from_der(der).map_err(|_| Damaged)?;
    let key = info.private_key.as_bytes();
    match info.algorithm.oid {
        RSA => of_pkcs1(key),
        // RFC 8410 wraps the seed in a second octet string.
        ED25519 => {
            let seed = <&OctetStringRef>::from_der(key).map_err(|_| Damaged)?.as_bytes();
            of_key(&Ed25519Keypair::from_seed(seed.try_into().map_err(|_| Damaged)?).into())
        }
        _ => Err(OtherType),
    }
}

fn of_pkcs1(der: &[u8]) -> Result<Identity> {
    let text = pem::encode_string("RSA PRIVATE KEY", pem::LineEnding::LF, der).map_err(|_| Damaged)?;
    of_text(&Zeroizing::new(text))
}

fn of_key(key: &PrivateKey) -> Result<Identity> {
    of_text(&key.to_openssh(LineEnding::LF).map_err(|_| Damaged)?)
}

fn of_text(text: &str) -> Result<Identity> {
    let identity = Identity::from_buffer(text.as_bytes(), None).ok();
    identity.filter(|identity| matches!(identity, Identity::Unencrypted(_))).ok_or(Damaged)
}

fn decrypt_pkcs8(
    der: &[u8],
    passphrase: impl FnOnce() -> Result<SecretString>,
) -> Result<pkcs8::SecretDocument> {
    // The library reports a scheme that it does not know as an error of syntax.
    let info = EncryptedPrivateKeyInfoRef::from_der(der)
        .map_err(|_| AnyRef::from_der(der).map_or(Damaged, |_| OtherCipher))?;
    if let Some(scrypt) = info.encryption_algorithm.pbes2().ok_or(OtherCipher)?.kdf.scrypt() {
        let r_times_p = u64::from(scrypt.block_size) * u64::from(scrypt.parallelization);
        if scrypt.cost_parameter.saturating_mul(r_times_p) > MAX_SCRYPT_WORK {
            return Err(OtherCipher);
        }
    }
    info.decrypt(passphrase()?.expose_secret()).map_err(|error| match error {
        pkcs8::Error::EncryptedPrivateKey(pkcs5::Error::UnsupportedAlgorithm { .. }) => OtherCipher,
        _ => WrongPassphrase,
    })
}

/// `dek_info` is the cipher's name, a comma, and the IV in hexadecimal. The first 8 bytes of the IV are also the salt of
/// OpenSSL's `EVP_BytesToKey`, which runs once with MD5.
fn decrypt_old_pem(
    dek_info: &str,
    encrypted: &[u8],
    passphrase: impl FnOnce() -> Result<SecretString>,
) -> Result<Zeroizing<Vec<u8>>> {
    let (name, iv) = dek_info.split_once(',').ok_or(Damaged)?;
    let cipher = match name {
        "AES-128-CBC" => Cipher::Aes128Cbc,
        "AES-192-CBC" => Cipher::Aes192Cbc,
        "AES-256-CBC" => Cipher::Aes256Cbc,
        "DES-EDE3-CBC" => Cipher::TdesCbc,
        _ => return Err(OtherCipher),
    };
    let (key_len, iv_len) = cipher.key_and_iv_size().ok_or(OtherCipher)?;
    let iv =
        u128::from_str_radix(iv, 16).ok().filter(|_| iv.len() == 2 * iv_len).ok_or(Damaged)?.to_be_bytes();
    let iv = &iv[iv.len() - iv_len..];
    let (mut key, mut clear) = (Zeroizing::new(vec![0; key_len]), Zeroizing::new(encrypted.to_vec()));
    evpkdf::evpkdf::<md5::Md5>(passphrase()?.expose_secret().as_bytes(), &iv[..8], 1, &mut key);
    cipher.decrypt(&key, iv, &mut clear, None).map_err(|_| Damaged)?;
    // The last byte is the length of the padding.
    let len = clear.last().and_then(|&padding| clear.len().checked_sub(padding.into()));
    clear.truncate(len.ok_or(WrongPassphrase)?);
    Ok(clear)
}
