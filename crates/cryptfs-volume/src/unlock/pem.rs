//! The PEM block of a private key, read as leniently as OpenSSL does.
//!
//! The `pem-rfc7468` crate refuses headers, which old encrypted keys have, and lines of any other length than 64.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

/// The first block in a text whose label ends in `PRIVATE KEY`.
pub(super) struct PrivateKeyBlock<'a> {
    /// What stands between `-----BEGIN ` and `PRIVATE KEY`, such as `RSA`. It is empty for plain PKCS#8.
    pub(super) kind: &'a str,
    /// The cipher and IV of RFC 1421, if the contents are encrypted in that way.
    pub(super) dek_info: Option<&'a str>,
    /// `None` if the block has no end, or is not Base64.
    pub(super) contents: Option<Zeroizing<Vec<u8>>>,
}

impl<'a> PrivateKeyBlock<'a> {
    pub(super) fn find(text: &'a str) -> Option<Self> {
        let mut lines = text.lines().map(str::trim);
        let kind =
            lines.find_map(|line| line.strip_prefix("-----BEGIN ")?.strip_suffix("PRIVATE KEY-----"))?;
        let mut block = Self { kind: kind.trim_end(), dek_info: None, contents: None };
        // Neither buffer grows, since that would leave a copy of the key behind.
        let mut encoded = Zeroizing::new(String::with_capacity(text.len()));
        for line in lines {
            match line.split_once(':') {
                Some(("DEK-Info", value)) => block.dek_info = Some(value.trim()),
                Some(_) => {}
                None if line.starts_with("-----END ") => {
                    let mut contents = Zeroizing::new(Vec::with_capacity(encoded.len()));
                    block.contents = STANDARD.decode_vec(&*encoded, &mut contents).ok().map(|()| contents);
                    break;
                }
                None => encoded.push_str(line),
            }
        }
        Some(block)
    }
}
