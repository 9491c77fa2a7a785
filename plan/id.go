package plan

import (
	"fmt"
	"strconv"
	"strings"
)

// MemberID identifies an etcd member. Zero means none. As text it is unpadded
// hexadecimal, as etcdctl prints it; a JSON number would lose digits.
type MemberID uint64

// ClusterID identifies an etcd cluster. Zero means unknown. Its text form is that
// of a [MemberID].
type ClusterID uint64

// ParseMemberID reads a member ID in etcdctl's hexadecimal form.
func ParseMemberID(text string) (MemberID, error) {
	var id MemberID
	if err := id.UnmarshalText([]byte(text)); err != nil {
		return 0, err
	}
	if id == 0 {
		return 0, fmt.Errorf("%q is not an etcd ID: no member has ID 0", text)
	}
	return id, nil
}

func (id MemberID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText implements [encoding.TextMarshaler].
func (id MemberID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *MemberID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(string(text)), "0x"), 16, 64)
	if err != nil {
		return fmt.Errorf("%q is not an etcd ID: want up to 16 hexadecimal digits", text)
	}
	*id = MemberID(n)
	return nil
}

func (id ClusterID) String() string { return MemberID(id).String() }

// MarshalText implements [encoding.TextMarshaler].
func (id ClusterID) MarshalText() ([]byte, error) { return MemberID(id).MarshalText() }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *ClusterID) UnmarshalText(text []byte) error { return (*MemberID)(id).UnmarshalText(text) }
