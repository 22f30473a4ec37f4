divert(-1)
# The Android policy macros that sepolicy/ uses, written afresh for the base policy.

define(`r_file_perms', `{ getattr ioctl lock map open read }')
define(`rw_file_perms', `{ r_file_perms append write }')
define(`create_file_perms', `{ rw_file_perms create rename setattr unlink }')
define(`r_dir_perms', `{ getattr ioctl lock open read search }')
define(`rw_dir_perms', `{ r_dir_perms add_name remove_name write }')
define(`global_capability_class_set', `capability')
define(`global_capability2_class_set', `capability2')

# The guest's policy is a debug build's, so that the privileged tier is not empty.
define(`userdebug_or_eng', `$1')

define(`r_dir_file', `allow $1 $2:dir r_dir_perms; allow $1 $2:{ file lnk_file } r_file_perms;')

define(`init_daemon_domain', `
  type_transition init $1_exec:process $1;
  allow $1 $1_exec:file { entrypoint execute getattr map open read };
')

define(`binder_use', `allow $1 servicemanager:binder { call transfer }; allow servicemanager $1:binder { call transfer };')
define(`binder_call', `allow $1 $2:binder { call transfer }; allow $2 $1:binder transfer; allow $1 $2:fd use;')
define(`add_service', `allow $1 $2:service_manager { add find };')

define(`read_logd', `allow $1 logd:unix_stream_socket connectto;')
define(`system_internal_prop', `type $1;')
define(`set_prop', `allow $1 $2:property_service set;')
divert(0)dnl
