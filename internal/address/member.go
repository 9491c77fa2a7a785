package address

import "strings"

// MemberStem returns the host's part of a name that k3s or RKE2 gave a member, such as
// "cp-1" of "cp-1-3fa9c2d4". It returns "" unless the name ends in "-" and 8 hex digits.
func MemberStem(name string) string {
	const digits = 8
	dash := len(name) - digits - 1
	if dash < 1 || name[dash] != '-' || strings.Trim(name[dash+1:], "0123456789abcdefABCDEF") != "" {
		return ""
	}
	return name[:dash]
}
