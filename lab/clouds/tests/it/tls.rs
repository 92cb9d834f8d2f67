use std::sync::Arc;

use reqwest::Method;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use unmoor_providers::ErrorKind;
use unmoor_providers::shared::{Http, Tls};

#[tokio::test]
async fn a_server_is_trusted_only_by_its_authority_or_thumbprint() {
    let untrusting = Http::new(&Tls { setting: "ca-file", ..Tls::default() }).unwrap();
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let config =
        ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let acceptor = TlsAcceptor::from(Arc::new(
        config.with_single_cert(vec![own.cert.der().clone()], key).unwrap(),
    ));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://user:hunter2@{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            if let Ok(mut stream) = acceptor.accept(listener.accept().await.unwrap().0).await {
                let _ = stream.read(&mut [0; 4096]).await;
                let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await;
                let _ = stream.shutdown().await;
            }
        }
    });
    let get = async |http: Http| {
        http.send(http.request(Method::GET, &url)).await.map(|reply| reply.status)
    };
    let pinned = |bytes: &[u8]| {
        Http::new(&Tls {
            thumbprint: Some(hex::encode_upper(Sha256::digest(bytes))),
            ..Tls::default()
        })
        .unwrap()
    };

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, own.cert.pem()).unwrap();
    assert_eq!(
        get(Http::new(&Tls { ca_file: Some(file.path().into()), ..Tls::default() }).unwrap()).await,
        Ok(204)
    );
    assert_eq!(get(pinned(own.cert.der())).await, Ok(204));
    for (http, setting) in [(untrusting, "ca-file"), (pinned(b"another"), "thumbprint")] {
        let error = get(http).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unauthenticated);
        assert!(error.message.contains(setting) && !error.message.contains("hunter2"), "{error}");
    }
}
