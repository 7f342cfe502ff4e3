use age::{DecryptError, Decryptor, NoCallbacks};
use age_core::primitives::{bech32_encode, hpke_open};

use super::*;
use crate::keys::recipient::wrap;

/// Knows only the stanza of the specification, as a released plugin does.
struct Token<K: Kem> {
    stanza: &'static str,
    info: &'static [u8],
    key: K::PrivateKey,
    point: Vec<u8>,
}

impl<K: Kem> age::Identity for Token<K> {
    fn unwrap_stanza(&self, stanza: &Stanza) -> Option<Result<FileKey, DecryptError>> {
        let args = (stanza.tag == self.stanza).then_some(&stanza.args)?;
        let [tag, enc] =
            <&[_; 2]>::try_from(&args[..]).unwrap().clone().map(|it| STANDARD_NO_PAD.decode(it).unwrap());
        let hash = Sha256::digest(&self.point);
        assert_eq!(tag, Hkdf::<Sha256>::extract(Some(self.info), &[&enc, &hash[..4]].concat()).0[..4]);
        let key =
            hpke_open::<K>(&Deserializable::from_bytes(&enc).unwrap(), &self.key, self.info, &stanza.body);
        Some(Ok(FileKey::new(Box::new(key.unwrap().expose_secret().try_into().unwrap()))))
    }
}

fn assert_opens<K: Kem>(token: &Token<K>, prefix: &str, public: &[u8]) {
    let recipient = bech32_encode(bech32::Hrp::parse(prefix).unwrap(), public);
    let file = wrap(&recipient, b"secret", &NoCallbacks).unwrap();
    assert_eq!(age::decrypt(token, &file).unwrap(), b"secret");
    let newer = format!("{}v2", token.stanza);
    assert_eq!(Decryptor::new_buffered(&file[..]).unwrap().has_recipient_stanza_tag(&newer), Some(true));
}

#[test]
fn a_classic_slot_has_both_stanzas() {
    let (key, public) = DhP256HkdfSha256::derive_keypair(&[1; 32]);
    let point = p256::PublicKey::from_sec1_bytes(&public.to_bytes()).unwrap().to_sec1_point(true);
    let (stanza, info) = ("p256tag", b"age-encryption.org/p256tag");
    let token = Token::<DhP256HkdfSha256> { stanza, info, key, point: point.as_bytes().into() };
    assert_opens(&token, "age1tag", point.as_bytes());
}

#[test]
fn a_hybrid_slot_has_both_stanzas() {
    let (key, public) = MlKem768P256::derive_keypair(&[1; 32]);
    let (stanza, info) = ("mlkem768p256tag", b"age-encryption.org/mlkem768p256tag");
    let point = public.to_bytes().last_chunk::<65>().unwrap().into();
    assert_opens(&Token::<MlKem768P256> { stanza, info, key, point }, "age1tagpq", &public.to_bytes());
}
