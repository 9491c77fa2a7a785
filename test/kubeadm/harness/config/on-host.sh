#!/bin/sh
# on-host ADDRESS_OR_NAME WORD... stands in for ssh as root. Like ssh, it joins the
# words into one line for the host's shell, and exits with 255 if there is no such host.
read -r init cgroup <"{{.RunningDir}}/${1##*/}" && echo $$ >"$cgroup/cgroup.procs" || exit 255
shift
exec env -i PATH="{{.Path}}" HOME=/run nsenter --target "$init" {{.Namespaces}} sh -c "${*:-sh}"
