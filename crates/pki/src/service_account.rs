//! The key that signs service-account tokens.

use anyhow::Result;
use keelson_spec::KeyAlgorithm;
use rsa::pkcs8::{EncodePrivateKey, LineEnding};

use crate::{Keyring, Rotation};

fn generate(algorithm: KeyAlgorithm) -> Result<String> {
    let bits = match algorithm {
        KeyAlgorithm::EcdsaP256 => return Ok(crate::new_key()?.serialize_pem()),
        KeyAlgorithm::Rsa2048 => 2048,
        KeyAlgorithm::Rsa3072 => 3072,
        KeyAlgorithm::Rsa4096 => 4096,
    };
    Ok(rsa::PrivateKey::new(&mut getrandom::SysRng, bits)?.to_pkcs8_pem(LineEnding::LF)?.to_string())
}

pub(crate) fn public_half(key: &str) -> Result<String> {
    Ok(rcgen::KeyPair::from_pem(key)?.public_key_pem())
}

impl Keyring {
    /// Makes the key of a new cluster, or the next one as its rotation begins.
    /// RSA takes too long to make one for every keyring.
    pub fn with_service_account_key(self, algorithm: KeyAlgorithm) -> Result<Self> {
        let key = generate(algorithm)?;
        let public = public_half(&key)?;
        if self.rotation != Some(Rotation::AcceptNewTokens) {
            return Ok(Self { service_account_public_key: public, service_account_key: key, ..self });
        }
        let both = format!("{}\n{public}", self.service_account_public_key.trim_end());
        Ok(Self { service_account_public_key: both, next_service_account_key: Some(key), ..self })
    }
}

#[cfg(test)]
mod tests {
    use ring::signature::RsaKeyPair;

    use super::*;

    #[test]
    fn neighbouring_phases_accept_each_others_tokens_and_the_old_key_goes() {
        let advance = |keyring: &Keyring| keyring.advance(Rotation::AcceptNewTokens, 0).unwrap();
        let old = Keyring::generate(0).unwrap();
        let first = advance(&old).with_service_account_key(KeyAlgorithm::EcdsaP256).unwrap();
        let phases = [old, first.clone(), advance(&first), advance(&advance(&first))];
        let accepts = |a: &Keyring, b: &Keyring| {
            a.service_account_public_key.contains(&public_half(&b.service_account_key).unwrap())
        };
        assert!(phases.windows(2).all(|pair| accepts(&pair[0], &pair[1]) && accepts(&pair[1], &pair[0])));
        assert!(!accepts(&phases[3], &phases[0]) && phases[3].rotation.is_none());
        assert!(!phases[3].to_json().contains("nextServiceAccountKey"));
    }

    #[test]
    fn the_default_key_is_rsa_of_2048_bits() {
        let keyring =
            Keyring::generate(0).unwrap().with_service_account_key(KeyAlgorithm::default()).unwrap();
        let der = rcgen::KeyPair::from_pem(&keyring.service_account_key).unwrap().serialize_der();
        assert_eq!(RsaKeyPair::from_pkcs8(&der).unwrap().public().modulus_len(), 256);
        assert_eq!(keyring.service_account_public_key, public_half(&keyring.service_account_key).unwrap());
    }
}
