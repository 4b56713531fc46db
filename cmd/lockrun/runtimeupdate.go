package main

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/docker/go-units"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/cli"
)

func updateContainer(r *runtimeCall) error {
	resources, err := parseResources(r.Call)
	if err != nil {
		return err
	}
	c, err := r.runtime.Load(r.Operands[0])
	if err != nil {
		return err
	}
	if file := r.Value("resources"); file != "" {
		if resources, err = c.ReadResources(file); err != nil {
			return err
		}
	}
	return c.Update(resources)
}

func parseResources(call *cli.Call) (specs.LinuxResources, error) {
	r := specs.LinuxResources{
		Memory: &specs.LinuxMemory{}, BlockIO: &specs.LinuxBlockIO{}, Pids: &specs.LinuxPids{},
		CPU: &specs.LinuxCPU{Cpus: call.Value("cpuset-cpus"), Mems: call.Value("cpuset-mems")},
	}
	if call.Has("l3-cache-schema") || call.Has("mem-bw-schema") {
		return r, errors.New("lockrun does not support Intel RDT")
	}
	signed := func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) }
	unsigned := func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 64) }
	weight := func(text string) (uint16, error) {
		weight, err := strconv.ParseUint(text, 10, 16)
		return uint16(weight), err
	}
	err := cmp.Or(
		optional(call, "memory", &r.Memory.Limit, parseMemory),
		optional(call, "memory-swap", &r.Memory.Swap, parseMemory),
		optional(call, "memory-reservation", &r.Memory.Reservation, parseMemory),
		optional(call, "kernel-memory", &r.Memory.Kernel, parseMemory), //nolint:staticcheck // runc has it
		optional(call, "kernel-memory-tcp", &r.Memory.KernelTCP, parseMemory),
		optional(call, "cpu-quota", &r.CPU.Quota, signed),
		optional(call, "cpu-period", &r.CPU.Period, unsigned),
		optional(call, "cpu-burst", &r.CPU.Burst, unsigned),
		optional(call, "cpu-share", &r.CPU.Shares, unsigned),
		optional(call, "cpu-idle", &r.CPU.Idle, signed),
		optional(call, "cpu-rt-runtime", &r.CPU.RealtimeRuntime, signed),
		optional(call, "cpu-rt-period", &r.CPU.RealtimePeriod, unsigned),
		optional(call, "pids-limit", &r.Pids.Limit, signed),
		optional(call, "blkio-weight", &r.BlockIO.Weight, weight),
	)
	return r, err
}

// optional is [cli.Convert] for a field that stays nil unless its option is given.
func optional[T any](call *cli.Call, name string, field **T, parse func(string) (T, error)) error {
	return cli.Convert(call, name, field, func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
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
