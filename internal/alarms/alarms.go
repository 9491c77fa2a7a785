// Package alarms reads etcd's alarms from the text in which etcd gives them.
package alarms

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"

	"github.com/offramp/offramp/plan"
)

// The spacing differs between etcd releases, and a member ID of zero is left out.
var alarmText = regexp.MustCompile(`(?:memberID:\s*(\d+)\s+)?\balarm:\s*([A-Z]+)\b`)

// Parse finds the alarms in the errors of a status response, or the output of "etcdctl alarm list".
func Parse(text string) (alarms []plan.Alarm) {
	for _, found := range alarmText.FindAllStringSubmatch(text, -1) {
		if id, err := strconv.ParseUint(cmp.Or(found[1], "0"), 10, 64); err == nil {
			alarms = append(alarms, plan.Alarm{Member: plan.MemberID(id), Kind: plan.AlarmKind(found[2])})
		}
	}
	return alarms
}

// Distinct sorts the alarms, and drops those that several members have reported.
func Distinct(alarms []plan.Alarm) []plan.Alarm {
	slices.SortFunc(alarms, func(a, b plan.Alarm) int { return cmp.Or(cmp.Compare(a.Member, b.Member), cmp.Compare(a.Kind, b.Kind)) })
	return slices.Compact(alarms)
}
