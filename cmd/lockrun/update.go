package main

import (
	"errors"
	"strconv"

	"github.com/docker/go-units"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/spf13/pflag"

	"github.com/lockrun/lockrun/internal/oci"
)

func defineUpdate(flags *pflag.FlagSet) action {
	file := flags.StringP("resources", "r", "", "read the limits from the JSON `FILE`, or with - from stdin")
	r := specs.LinuxResources{Memory: &specs.LinuxMemory{}, CPU: &specs.LinuxCPU{}, BlockIO: &specs.LinuxBlockIO{}, Pids: &specs.LinuxPids{}}
	signed := func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) }
	unsigned := func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 64) }
	optional(flags, &r.Memory.Limit, "memory", "memory limit, such as 512M; -1 for none", parseMemory)
	optional(flags, &r.Memory.Swap, "memory-swap", "limit on memory and swap together; -1 for none", parseMemory)
	optional(flags, &r.Memory.Reservation, "memory-reservation", "soft memory limit", parseMemory)
	optional(flags, &r.Memory.Kernel, "kernel-memory", "ignored, with a warning", parseMemory) //nolint:staticcheck // runc has it
	optional(flags, &r.Memory.KernelTCP, "kernel-memory-tcp", "ignored, with a warning", parseMemory)
	optional(flags, &r.CPU.Quota, "cpu-quota", "microseconds of CPU time in each period", signed)
	optional(flags, &r.CPU.Period, "cpu-period", "the period, in microseconds", unsigned)
	optional(flags, &r.CPU.Burst, "cpu-burst", "microseconds of unused quota to carry over", unsigned)
	optional(flags, &r.CPU.Shares, "cpu-share", "weight against other containers", unsigned)
	optional(flags, &r.CPU.Idle, "cpu-idle", "1 to run only when nothing else does", signed)
	optional(flags, &r.CPU.RealtimeRuntime, "cpu-rt-runtime", "microseconds of real-time scheduling in each period", signed)
	optional(flags, &r.CPU.RealtimePeriod, "cpu-rt-period", "the real-time period, in microseconds", unsigned)
	optional(flags, &r.Pids.Limit, "pids-limit", "most processes; -1 for no limit", signed)
	optional(flags, &r.BlockIO.Weight, "blkio-weight", "I/O weight, from 10 to 1000", func(text string) (uint16, error) {
		weight, err := strconv.ParseUint(text, 10, 16)
		return uint16(weight), err
	})
	flags.StringVar(&r.CPU.Cpus, "cpuset-cpus", "", "the CPUs to use")
	flags.StringVar(&r.CPU.Mems, "cpuset-mems", "", "the memory nodes to use")
	for _, name := range []string{"l3-cache-schema", "mem-bw-schema"} {
		flags.Func(name, "not supported", func(string) error { return errors.New("lockrun does not support Intel RDT") })
	}

	return withContainer(func(c *oci.Container, _ []string) (err error) {
		if *file != "" {
			if r, err = oci.ReadResources(*file); err != nil {
				return err
			}
		}
		return c.Update(r)
	})
}

// optional defines a flag whose field stays nil unless it is given.
func optional[T any](flags *pflag.FlagSet, field **T, name, usage string, parse func(string) (T, error)) {
	flags.Func(name, usage, func(text string) error {
		value, err := parse(text)
		*field = &value
		return err
	})
}

func parseMemory(text string) (int64, error) {
	if text == "-1" {
		return -1, nil
	}
	size, err := units.RAMInBytes(text)
	if err == nil && size < 0 {
		err = errors.New("the size is out of range")
	}
	return size, err
}
