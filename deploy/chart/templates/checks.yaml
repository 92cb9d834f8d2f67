{{- /* Combinations that the schema cannot refuse with a clear message. */ -}}
{{- $v := .Values }}
{{- if and $v.guard.enabled (eq $v.provider "local") }}
{{- fail "provider=local has no machines to guard: set guard.enabled=false" }}
{{- end }}
{{- if and $v.csi.enabled (eq $v.provider "fence-agent") }}
{{- fail "provider=fence-agent has no disks: set csi.enabled=false" }}
{{- end }}
{{- if and $v.guard.enabled $v.guard.protectMachines (eq $v.guard.mode "observe") }}
{{- fail "guard.protectMachines needs guard.mode=recover or guard.mode=fence" }}
{{- end }}
{{- if and $v.guard.enabled (eq $v.provider "fence-agent") (not $v.guard.image) }}
{{- fail "provider=fence-agent needs guard.image: an image that adds your fence agents to unmoor's" }}
{{- end }}
{{- $needsConfig := has $v.provider (list "openstack" "vsphere" "kubevirt" "fence-agent") }}
{{- if and (or $v.guard.enabled $v.csi.enabled) $needsConfig (not (or $v.cloud.secret $v.cloud.env $v.cloud.envFrom)) }}
{{- fail (printf "provider=%s needs cloud.secret: the Secret that holds its config file" $v.provider) }}
{{- end }}
