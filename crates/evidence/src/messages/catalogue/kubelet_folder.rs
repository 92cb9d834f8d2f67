//! How a message shows that a driver and its kubelet use different folders.

use unmoor_model::kubelet::DEFAULT_ROOT;

use crate::pattern::pattern;

/// The first folders that a driver lacks, on the way to the kubelet's of MicroK8s, k0s, IBM Cloud or TKGI.
const ABOVE_OTHER_KUBELET_FOLDERS: &[&str] =
    &["mkdir /var/snap: ", "mkdir /var/lib/k0s: ", "mkdir /var/data: ", "mkdir /var/vcap: "];

/// Containers see the node's own folder under a prefix, such as `/host`.
fn is_default(root: &str) -> bool {
    root.strip_suffix(DEFAULT_ROOT).is_some_and(|prefix| prefix.matches('/').count() <= 1)
}

/// Whether it says that a folder is missing which each kubelet makes in its own.
pub fn lacks_kubelets_own_folder(text: &str) -> bool {
    pattern!(r"(?:/plugins_registry|lib/(?:k0s/)?kubelet(?:/pods|/plugins)?)/? is not a dir")
        .is_match(text)
}

/// Whether a CSI volume's mount point is missing, under a kubelet's folder that drivers do not expect by default.
pub fn lacks_path_of_other_kubelet(text: &str) -> bool {
    let path = pattern!(
        r#"(?:^|[\s"'=:\[(])(/[\w./-]+?)/(?:pods/[\w-]+/volumes/kubernetes\.io~csi|plugins/kubernetes\.io/csi)/"#,
        r#"[\w./-]+mount/?[\\"':]* (?:[Nn]o such file|(?:mount point )?does not exist)"#,
    );
    path.captures(text).is_some_and(|found| !is_default(&found[1]))
}

/// Whether a driver has tried to make a folder above a kubelet's that it does not expect by default.
pub fn cannot_make_other_kubelets_folder(text: &str) -> bool {
    let made = pattern!(r"(/[\w./-]+?)/(?:pods|plugins/kubernetes\.io)/\S+ .*mkdir (/[\w./-]+): ");
    let is_above_root =
        |found: regex::Captures<'_>| found[1].starts_with(&found[2]) && !is_default(&found[1]);
    ABOVE_OTHER_KUBELET_FOLDERS.iter().any(|words| text.contains(words))
        || made.captures(text).is_some_and(is_above_root)
}
