apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: unmoor
spec:
  version: v@VERSION@
  shortDescription: Name the cause of stuck pods and volumes
  description: |
    `kubectl unmoor doctor` says why a pod is stuck Terminating or a volume does not
    move, under any CSI driver. It reads a live cluster, a support bundle or a paste,
    and changes nothing.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: amd64}
      uri: "@URI_x86_64@"
      sha256: "@SHA256_x86_64@"
      bin: unmoor
    - selector:
        matchLabels: {os: linux, arch: arm64}
      uri: "@URI_aarch64@"
      sha256: "@SHA256_aarch64@"
      bin: unmoor
