package alarms

import (
	"reflect"
	"testing"

	"github.com/offramp/offramp/plan"
)

func TestParse(t *testing.T) {
	got := Parse("etcdserver: no leader\nmemberID:17122539358216495143 alarm:NOSPACE \nmemberID:7  alarm:CORRUPT\nalarm:CORRUPT ")
	want := []plan.Alarm{{Member: 17122539358216495143, Kind: plan.NoSpace}, {Member: 7, Kind: plan.Corrupt}, {Kind: plan.Corrupt}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}
