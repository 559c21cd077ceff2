//! Ansible Vault, formats 1.1 and 1.2: AES-256 in counter mode with an HMAC, under a PBKDF2 key.

use std::num::NonZeroU32;
use std::path::Path;

use aes::cipher::{KeyIvInit, StreamCipher};
use keelson_problem::{Place, Problem};
use ring::{hmac, pbkdf2};

use super::sources::is_program;

const HEADER: &str = "$ANSIBLE_VAULT;";
const ROUNDS: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

/// It cannot be printed.
#[derive(Clone)]
pub struct Password(String);

impl Password {
    pub fn new(typed: &str) -> Self {
        Self(typed.trim_ascii().to_owned())
    }

    pub fn from_file(path: &Path) -> Result<Self, Problem> {
        let text = keelson_yaml::read_text(path)?;
        if is_program(path, &text) {
            return Err(Problem::new("this vault password file is a program, and Keelson runs none")
                .at(Place::whole(path.display().to_string()))
                .hint("have your shell run it: --vault-password-file <(PROGRAM)"));
        }
        Ok(Self::new(&text))
    }
}

/// A file's text, and whether it had to be decrypted.
pub(crate) fn read_file(path: &Path, passwords: &[Password]) -> Result<(String, bool), Problem> {
    let text = keelson_yaml::read_text(path)?;
    if !text.starts_with(HEADER) {
        return Ok((text, false));
    }
    let plain =
        decrypt(&text, passwords).map_err(|problem| problem.at(Place::whole(path.display().to_string())))?;
    Ok((plain.trim_start_matches('\u{feff}').to_owned(), true))
}

pub(crate) fn decrypt(envelope: &str, passwords: &[Password]) -> Result<String, Problem> {
    let [salt, signature, mut data] = parts(envelope)
        .ok_or_else(|| Problem::new("the vault text is damaged, or is not in format 1.1 or 1.2"))?;
    for password in passwords {
        let mut keys = [0; 80];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, &salt, password.0.as_bytes(), &mut keys);
        if hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, &keys[32..64]), &data, &signature).is_err() {
            continue;
        }
        ctr::Ctr128BE::<aes::Aes256>::new_from_slices(&keys[..32], &keys[64..])
            .expect("the key and the counter have the cipher's sizes")
            .apply_keystream(&mut data);
        let padding = data.last().map_or(0, |&count| usize::from(count));
        data.truncate(data.len().saturating_sub(padding));
        return String::from_utf8(data)
            .map_err(|_| Problem::new("the vault holds something other than UTF-8 text"));
    }
    Err(match passwords {
        [] => Problem::new("this is encrypted with Ansible Vault, and no password was given")
            .hint("pass --vault-password-file FILE or --ask-vault-pass"),
        _ => Problem::new("the vault password does not open this"),
    })
}

fn parts(envelope: &str) -> Option<[Vec<u8>; 3]> {
    let (header, body) = envelope.trim_start().strip_prefix(HEADER)?.split_once(char::is_whitespace)?;
    if !matches!(header.split(';').collect::<Vec<_>>()[..], ["1.1" | "1.2", "AES256", ..]) {
        return None;
    }
    let lines = hex::decode(body.split_whitespace().collect::<String>()).ok()?;
    let parts: Result<Vec<_>, _> = lines.split(|&byte| byte == b'\n').map(hex::decode).collect();
    parts.ok()?.try_into().ok()
}
