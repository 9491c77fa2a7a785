package plan

import "fmt"

func (a Alarm) String() string {
	if a.Member == 0 {
		return fmt.Sprintf("%s alarm of the whole cluster", a.Kind)
	}
	return fmt.Sprintf("%s alarm of member %s", a.Kind, a.Member)
}

func orphanAlarm(a Alarm) Finding {
	if a.Member == 0 {
		return Finding{
			Reason: AlarmActive, Message: fmt.Sprintf("the %s stops all writes", a),
			Remedy: "find which members' data differs and restore them, then disarm the alarm",
		}
	}
	return Finding{
		Reason: OrphanAlarm, Object: memberObject(a.Member),
		Message: fmt.Sprintf("the %s stops all writes, although that member has left", a),
		Remedy:  fmt.Sprintf("remove member %s by ID, which disarms only its alarms", a.Member),
	}
}

func (v *view) alarmFinding(a Alarm) Finding {
	s := v.seatByID(a.Member)
	if s == nil {
		return orphanAlarm(a)
	}
	remedy := "restore or replace that member, then disarm the alarm"
	if a.Kind == NoSpace {
		remedy = "compact and defragment etcd, then disarm the alarm"
	}
	return Finding{Reason: AlarmActive, Object: s.object(), Message: fmt.Sprintf("%s has a %s alarm, which stops all writes", s, a.Kind), Remedy: remedy}
}
