package address

import "testing"

func TestMemberStem(t *testing.T) {
	for name, want := range map[string]string{
		"cp-1-3fa9c2d4":        "cp-1",
		"CP-1-3FA9C2D4":        "CP-1",
		"cp-3fa9c2d4-3fa9c2d4": "cp-3fa9c2d4",
		"cp-1-3fa9c2d":         "",
		"cp-1-3fa9c2d45":       "",
		"cp-1-3fa9x2d4":        "",
		"-3fa9c2d4":            "",
		"":                     "",
	} {
		if got := MemberStem(name); got != want {
			t.Errorf("MemberStem(%q) = %q, want %q", name, got, want)
		}
	}
}
