package etcdtest

import "github.com/offramp/offramp/internal/testing/tool"

// Tool finds a program such as "etcd-3.6" in the folder $OFFRAMP_TOOLS or, if that is
// unset, in .bin beside the nearest go.mod.
func Tool(name string) (string, error) { return tool.Find(name) }
