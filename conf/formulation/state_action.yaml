# @package _global_
formulation: state_action
