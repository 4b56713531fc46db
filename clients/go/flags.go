package lockrun

import (
	"fmt"
	"reflect"
	"strconv"
)

// NoLimit stands for lockrun's value 0 in a duration or a number, where Go's zero means that the option is not given.
// As the Timeout of a box's command it overrides the box's own, and in [UpdateOptions] it lifts a limit.
const NoLimit = -1

func orZero[T any](options *T) *T {
	if options == nil {
		return new(T)
	}
	return options
}

// flagsOf spells a struct of options, or a pointer to one, as flags. A field's tag is its flag's name, and "*" marks ready-made flags.
// Each flag is one --name=value, so that no value can pass for a flag.
func flagsOf(options any) (flags []string) {
	value := reflect.Indirect(reflect.ValueOf(options))
	if !value.IsValid() {
		return nil
	}
	var readyMade []string
	for _, field := range reflect.VisibleFields(value.Type()) {
		name, given := field.Tag.Get("flag"), value.FieldByIndex(field.Index)
		switch {
		case name == "" || given.IsZero():
		case name == "*":
			readyMade = given.Interface().([]string)
		default:
			for _, text := range textsOf(given.Interface()) {
				flags = append(flags, "--"+name+"="+text)
			}
		}
	}
	return append(flags, readyMade...)
}

func textsOf(option any) []string {
	if value := reflect.ValueOf(option); value.CanInt() && value.Int() == NoLimit || option == float64(NoLimit) {
		return []string{"0"}
	}
	switch option := option.(type) {
	case []string:
		return option
	case float64:
		return []string{strconv.FormatFloat(option, 'f', -1, 64)}
	}
	return []string{fmt.Sprint(option)}
}
