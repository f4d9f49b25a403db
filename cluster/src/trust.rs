//! Every connection is mutual TLS under one key, which is derived from the token. So only those who know
//! the token get in, it never crosses the network, and there are no certificates to hand out.

use std::num::NonZeroU32;

use rcgen::{CertificateParams, KeyPair};
use ring::pbkdf2;
use spanwise_engine::{Error, Result};
use tonic::transport::{Certificate, ClientTlsConfig, Identity, Server, ServerTlsConfig};

const NAME: &str = "spanwise";
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).expect("not zero");
/// PKCS #8, up to the 32 bytes of an Ed25519 key (RFC 8410).
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Clone)]
pub struct Trust {
    certificate: Certificate,
    identity: Identity,
}

impl Trust {
    pub fn from_environment() -> Result<Self> {
        let missing = || {
            Error::usage("SPANWISE_TOKEN is not set")
                .hint("give every process of the cluster the same, such as one from `openssl rand -hex 32`")
        };
        Self::new(&std::env::var("SPANWISE_TOKEN").ok().filter(|token| !token.is_empty()).ok_or_else(missing)?)
    }

    pub fn new(token: &str) -> Result<Self> {
        let mut seed = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, b"spanwise cluster", token.as_bytes(), &mut seed);
        let make = || {
            let key = KeyPair::try_from([KEY_PREFIX, &seed].concat())?;
            let certificate = CertificateParams::new([NAME.to_owned()])?.self_signed(&key)?.pem();
            Ok(Self {
                identity: Identity::from_pem(&certificate, key.serialize_pem()),
                certificate: Certificate::from_pem(certificate),
            })
        };
        make().map_err(|error: rcgen::Error| Error::io("cannot derive a key", error))
    }

    pub(crate) fn client(&self) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .domain_name(NAME)
            .ca_certificate(self.certificate.clone())
            .identity(self.identity.clone())
    }

    pub(crate) fn server(&self) -> Result<Server> {
        let tls = ServerTlsConfig::new().identity(self.identity.clone()).client_ca_root(self.certificate.clone());
        Server::builder()
            .tls_config(tls.timeout(std::time::Duration::from_secs(10)))
            .map_err(|error| Error::io("cannot set up TLS", error))
    }
}
