//! Whether a key opens an object that the API server stored encrypted. Keys of different clusters share their names.

use aes::cipher::consts::U16;
use aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_pki::EncryptionKey;
use salsa20::cipher::{KeyIvInit, StreamCipher};

/// Every stored Secret starts so.
const PLAIN_START: &[u8] = b"k8s\0";
/// Enough for any nonce and tag, and the first block.
const KEPT: usize = 64;

pub struct Sealed {
    pub provider: String,
    pub name: String,
    start: Vec<u8>,
}

impl Sealed {
    /// The form is `k8s:enc:PROVIDER:v1:NAME:` and the cipher's output.
    pub fn of(stored: &[u8]) -> Option<Self> {
        let mut parts = stored.strip_prefix(b"k8s:enc:")?.splitn(4, |byte| *byte == b':');
        let mut text = || Some(String::from_utf8_lossy(parts.next()?).into_owned());
        let (provider, _, name) = (text()?, text()?, text()?);
        Some(Self { provider, name, start: parts.next()?.iter().copied().take(KEPT).collect() })
    }

    pub fn key_name(&self) -> String {
        format!("{} ({})", self.name, self.provider)
    }

    pub fn opens_with(&self, key: &EncryptionKey) -> bool {
        let secret = BASE64_STANDARD.decode(&key.secret).unwrap_or_default();
        let plain = match secret.len() {
            _ if (&key.provider, &key.name) != (&self.provider, &self.name) => None,
            _ if self.provider == "secretbox" => self.secretbox(&secret),
            16 => self.aes::<aes::Aes128>(&secret),
            24 => self.aes::<aes::Aes192>(&secret),
            _ => self.aes::<aes::Aes256>(&secret),
        };
        plain.is_some_and(|plain| plain.starts_with(PLAIN_START))
    }

    /// A nonce, a tag and the text. The stream's first 32 bytes went into the tag.
    fn secretbox(&self, secret: &[u8]) -> Option<Vec<u8>> {
        let mut text = [&[0; 32], self.start.get(40..)?].concat();
        salsa20::XSalsa20::new_from_slices(secret, &self.start[..24]).ok()?.apply_keystream(&mut text);
        Some(text.split_off(32))
    }

    /// The first block, in CBC after its IV, or in GCM after its nonce.
    fn aes<C>(&self, secret: &[u8]) -> Option<Vec<u8>>
    where
        C: KeyInit + BlockCipherEncrypt<BlockSize = U16> + BlockCipherDecrypt,
    {
        let cipher = C::new_from_slice(secret).ok()?;
        let (mut block, mask) = match self.provider.as_str() {
            "aescbc" => (aes::Block::try_from(self.start.get(16..32)?).ok()?, &self.start[..16]),
            _ => (
                aes::Block::try_from(&[self.start.get(..12)?, &[0, 0, 0, 2]].concat()[..]).ok()?,
                &self.start[12..],
            ),
        };
        match self.provider.as_str() {
            "aescbc" => cipher.decrypt_block(&mut block),
            _ => cipher.encrypt_block(&mut block),
        }
        Some(block.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `k8s\0` and a few words, as OpenSSL encrypts them with 32 bytes of 1 and an IV of 2s.
    const SAMPLES: [(&str, &str); 2] = [
        ("aescbc", "02020202020202020202020202020202d7560a51f4abe45dedce738bc854c081"),
        ("aesgcm", "0202020202020202020202026ceeba492b779298b0bed9bc"),
    ];

    #[test]
    fn only_the_right_key_opens_aes() {
        for (provider, output) in SAMPLES {
            let prefix = format!("k8s:enc:{provider}:v1:key1:");
            let sealed = Sealed::of(&[prefix.as_bytes(), &hex::decode(output).unwrap()].concat()).unwrap();
            let key = |byte| EncryptionKey {
                provider: provider.into(),
                name: "key1".into(),
                secret: BASE64_STANDARD.encode([byte; 32]),
            };
            assert!(sealed.opens_with(&key(1)) && !sealed.opens_with(&key(3)), "{provider}");
        }
    }
}
