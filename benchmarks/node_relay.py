"""A bare rclpy relay from topic to topic: the peer in node.py. Arguments: namespace, then role."""

import sys

if __name__ == "__main__":
    import rclpy
    from geometry_msgs.msg import Twist
    from rclpy.qos import qos_profile_sensor_data
    from sensor_msgs.msg import JointState
    from std_msgs.msg import Bool

    from npm_monitor.ros.transport import udp_transport

    namespace, role = sys.argv[1:]
    with udp_transport():  # the same transport as the nodes'
        rclpy.init(args=["--ros-args", "--disable-external-lib-logs"])
        node = rclpy.create_node(role, namespace=namespace)
    if role == "monitor":
        publisher, response = node.create_publisher(Bool, "switch", 10), Bool(data=False)
        inputs = {"state": JointState, "advanced": Twist}
    else:
        publisher, response = node.create_publisher(Twist, "command", 10), Twist()
        inputs = {"switch": Bool}
    for topic, message_type in inputs.items():
        node.create_subscription(
            message_type, topic, lambda _: publisher.publish(response), qos_profile_sensor_data
        )
    rclpy.spin(node)
