package event

import (
	"fmt"
	"time"
)

// PullingImage says that a command waits for a download, because the store lacks its image.
type PullingImage struct{ Name string }

func (e PullingImage) Message() string { return "pulling " + e.Name }

// WaitingForPull says that another lockrun is pulling the same name.
type WaitingForPull struct{ Name string }

func (e WaitingForPull) Message() string { return "waiting for another pull of " + e.Name }

// WaitingForRegistry says that a request to a registry has failed, and will be tried again.
type WaitingForRegistry struct {
	Reason string
	Pause  time.Duration
}

func (e WaitingForRegistry) Message() string {
	return fmt.Sprintf("%s; trying again in %v", e.Reason, e.Pause)
}

// PulledOtherPlatform says that a registry has an image only for another platform than the one asked for.
type PulledOtherPlatform struct{ Name, Platform string }

func (e PulledOtherPlatform) Message() string {
	return fmt.Sprintf("%s is only for %.100s", e.Name, e.Platform)
}

// ImageForOtherPlatform warns that the programs of an image may not run on this host.
type ImageForOtherPlatform struct{ Name, Platform, Host string }

func (e ImageForOtherPlatform) Message() string {
	return fmt.Sprintf("image %s is for %.100s, and this host is %s", e.Name, e.Platform, e.Host)
}

// ImageOwnersLost counts the unpacked files whose owners are outside the user's subordinate ids.
type ImageOwnersLost struct{ Files int }

func (e ImageOwnersLost) Message() string {
	return fmt.Sprintf("%d of the image's files belong to root in place of their owners, for whom you have no ids in /etc/subuid and /etc/subgid", e.Files)
}

// ImageCapabilitiesLost counts the unpacked files whose file capabilities could not be set.
type ImageCapabilitiesLost struct {
	Files int
	Store string
}

func (e ImageCapabilitiesLost) Message() string {
	return fmt.Sprintf("%d of the image's files lack their capabilities, which cannot be set in %s", e.Files, e.Store)
}

// ImageACLsLost counts the unpacked files whose ACLs could not be set.
type ImageACLsLost struct {
	Files int
	Store string
}

func (e ImageACLsLost) Message() string {
	return fmt.Sprintf("%d of the image's files have narrower modes in place of their ACLs, which name ids that you lack or cannot be set in %s", e.Files, e.Store)
}
