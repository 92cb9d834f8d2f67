use axum::Router;
use lab_clouds::server::Server;
use reqwest::Method;
use unmoor_providers::ErrorKind;
use unmoor_providers::shared::{Http, Tls};

#[tokio::test]
async fn a_server_is_trusted_only_by_its_authority_or_thumbprint() {
    let (server, authority) = Server::start_tls(Router::new()).await.unwrap();
    let url = format!("https://user:hunter2@{}/", server.address);
    let get = async |tls: Tls| {
        let http = Http::new(&Tls { setting: "ca-file", ..tls }).unwrap();
        http.send(http.request(Method::GET, &url)).await.map(|reply| reply.status)
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, authority).unwrap();
    assert_eq!(get(Tls { ca_file: Some(file.path().into()), ..Tls::default() }).await, Ok(404));

    let pinned =
        |digest: &[u8]| Tls { thumbprint: Some(hex::encode_upper(digest)), ..Tls::default() };
    let digest = ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, &server.certificate);
    assert_eq!(get(pinned(digest.as_ref())).await, Ok(404));
    for (tls, setting) in [(Tls::default(), "ca-file"), (pinned(&[7; 32]), "thumbprint")] {
        let error = get(tls).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unauthenticated);
        assert!(error.message.contains(setting) && !error.message.contains("hunter2"), "{error}");
    }
}
